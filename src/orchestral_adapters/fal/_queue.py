"""fal's queue, its storage and its errors."""

import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx

from .._providers.history import Window, fingerprint, iso_time, matches_on_all_pages
from ..http import Call, Fault, InputFile, Reason, RemoteJob, json_of
from ._pricing import UnitPrice

_REFUSAL = "content_policy_violation"
_NO_CREDIT = re.compile("exhausted balance|top.up", re.IGNORECASE)
_NO_SUCH_PATH = re.compile(r"(Path|Application) \S+ not found")
_FROM_THE_JOB = ("x-fal-request-id", "x-fal-request-timeout-type")
_ROUTES = {"status_url": "/status", "response_url": "", "cancel_url": "/cancel"}
_MAX_SINGLE_UPLOAD_BYTES = 90 * 2**20
_PART_BYTES = 10 * 2**20
_LONGEST_JOB_SECONDS = 6 * 3600
# Whoever has an upload's link can read it, so it lasts no longer than a job can need it.
_UPLOAD_EXPIRY = {"X-Fal-Object-Lifecycle": '{"expiration_duration_seconds": 86400}'}


async def upload(call: Call, storage_url: str, file: InputFile) -> str:
    is_large = len(file.data) > _MAX_SINGLE_UPLOAD_BYTES
    route = f"{storage_url}/storage/upload/initiate{'-multipart' if is_large else ''}?storage_type=fal-cdn-v3"
    body = {"file_name": file.name, "content_type": file.mime}
    slot = (await call.request("POST", route, json=body, headers=_UPLOAD_EXPIRY)).json()
    await (_put_in_parts(call, slot["upload_url"], file) if is_large else call.put(slot["upload_url"], file))
    return str(slot["file_url"])


async def _put_in_parts(call: Call, url: str, file: InputFile) -> None:
    path, mark, query = url.partition("?")
    parts = []
    for number, at in enumerate(range(0, len(file.data), _PART_BYTES), 1):
        reply = await call.put(f"{path}/{number}{mark}{query}", file._replace(data=file.data[at : at + _PART_BYTES]))
        parts.append({"partNumber": number, "etag": json_of(reply).get("etag") or reply.headers.get("etag")})
    await call.request_signed("POST", f"{path}/complete{mark}{query}", json={"parts": parts})


async def submit(call: Call, body: Mapping[str, Any]) -> RemoteJob:
    await call.ctx.save_order(fingerprint(body))
    reply = (await call.order(call.model_id, json=body)).json()
    return {"id": reply["request_id"], **{name: reply[name] for name in _ROUTES if name in reply}}


async def search(api_url: str, input: object, call: Call) -> list[Mapping[str, Any]] | None:
    """Return the endpoint's requests that match the lost order. fal may list one only after it has ended."""
    if call.ctx.order is None:
        return None
    window = Window.of(call)
    query = {"endpoint_id": call.model_id, "start": iso_time(window.start), "expand": "payloads", "limit": "100"}
    if (end := window.end + _LONGEST_JOB_SECONDS) < time.time():  # the range may be of the times of ending
        query["end"] = iso_time(end)

    async def read_page(cursor: str | None) -> tuple[list[Mapping[str, Any]], str | None]:
        params = query | ({"cursor": cursor} if cursor else {})
        page = (await call.request("GET", f"{api_url}/v1/models/requests/by-endpoint", params=params)).json()
        equal = [item for item in page["items"] if fingerprint(item.get("json_input")) == call.ctx.order]
        return [{"id": item["request_id"]} for item in equal if window.holds(item["sent_at"])], page.get("next_cursor")

    return await matches_on_all_pages(call, read_page)


async def poll(call: Call, price: UnitPrice, job: RemoteJob) -> Any:
    state = (await call.request("GET", _url(call, job, "status_url"))).json()
    if state["status"] != "COMPLETED":
        call.report_position(state.get("queue_position"))
        return None
    has_failed = bool(state.get("error") or state.get("error_type"))

    def is_outcome(response: httpx.Response) -> bool:
        """Tell the job's own error from a gateway's. A failed job also has the status COMPLETED."""
        status = response.status_code
        if status >= 500:
            return has_failed or any(name in response.headers for name in _FROM_THE_JOB)
        return status in (400, 413, 422) or bool(_NO_SUCH_PATH.search(response.text)) or (has_failed and status != 429)

    response = await call.request("GET", _url(call, job, "response_url"), accept=is_outcome)
    if response.status_code == 202 or (response.status_code == 400 and "still in progress" in response.text):
        return None
    call.state_cost(await price.of(call, response.headers.get("x-fal-billable-units", "")))
    if response.is_success:
        return response.json() or {}
    reason: Reason = "invalid_input" if response.status_code in (413, 422) else "failed"
    if read_fault(response).reason == "refused" or state.get("error_type") == _REFUSAL:
        reason = "refused"
    is_free = response.status_code >= 500 or response.status_code == 404
    raise call.error_for(response, reason, cost=0 if is_free else None)


async def cancel(call: Call, job: RemoteJob) -> None:
    await call.request("PUT", _url(call, job, "cancel_url"))


async def without_flagged(input: object, call: Call, result: Any) -> Any:
    """Remove the pictures that fal's safety checker blacked out. fal reports such a job as a success."""
    flags = result.get("has_nsfw_concepts") if isinstance(result, dict) else None
    if not (isinstance(flags, list) and any(flags)):
        return result
    images = [image for image, flagged in zip(result.get("images") or [], flags, strict=False) if not flagged]
    if not images:
        cost = call.ctx.cost  # the pictures were made, and are billed
        cost = await call.ctx.policy.price_of(f"fal:{call.model_id}", input) if cost is None else cost
        raise call.error("refused", "the safety checker flagged the result (has_nsfw_concepts)", cost=cost)
    call.lost_results += sum(map(bool, flags))
    return result | {"images": images}


def read_fault(response: httpx.Response) -> Fault:
    body = json_of(response)
    detail = body.get("detail", response.text)
    types = [body.get("error_type"), response.headers.get("x-fal-error-type")]
    if isinstance(detail, list) and all(isinstance(item, dict) for item in detail):
        types += [item.get("type") for item in detail]
        detail = "; ".join(f"{'.'.join(map(str, item.get('loc') or []))}: {item.get('msg')}" for item in detail)
    reason: Reason | None = None
    if _REFUSAL in types:
        detail, reason = f"{detail} ({_REFUSAL})", "refused"
    elif response.status_code == 403 and _NO_CREDIT.search(str(detail)):
        reason = "no_credit"
    return Fault(str(detail), reason)


def _url(call: Call, job: RemoteJob, name: str) -> str:
    """Return the URL that fal provided if it may receive the key, and otherwise build one from the id."""
    given = job.get(name)
    if isinstance(given, str) and call.provider.owns(given):
        return given
    parts = call.model_id.split("/")
    app = "/".join(parts[: 3 if parts[0] in ("workflows", "comfy") else 2])
    return f"{app}/requests/{quote(job['id'], safe='')}{_ROUTES[name]}"
