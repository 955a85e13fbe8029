"""Replicate's predictions, its files and its errors."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx

from orchestral_core import InputError

from .._providers.history import Window, fingerprint, iso_time, matches_on_all_pages
from ..http import Call, Fault, InputFile, Reason, RemoteJob, json_of

_MODEL_ID = re.compile(r"(?P<deployed>deployments/)?(?P<name>\w[\w.-]*/\w[\w.-]*)(:(?P<version>\w+))?", re.ASCII)
_REFUSAL = re.compile(r"\bNSFW\b|\bE005\b|flagged as sensitive|content (policy|moderation)", re.IGNORECASE)
_NO_SUCH_VERSION = re.compile(r"invalid version|version does not exist", re.IGNORECASE)
_DELETED = "the prediction succeeded, but its output is gone, as Replicate keeps it for one hour"
_INLINE_FILE = re.compile(r"data:[\w.+-]+/")
_PROGRESS_BAR = re.compile(r"(\d{1,3})% ?\|[^|\n]*\| *\d+/\d+")  # tqdm's, which Replicate's own client reads too
_LOG_TAIL_CHARACTERS = 500
_RESETS_IN = re.compile(r"in ~?(\d+) ?s")


def route_of(model_id: str) -> tuple[str, dict[str, str]]:
    """Return the endpoint to submit to, and the fields that the body needs besides the input."""
    if not (match := _MODEL_ID.fullmatch(model_id)):
        raise InputError(f"{model_id!r} is not owner/name, owner/name:version or deployments/owner/name.")
    if match["version"]:
        return "predictions", {"version": match["version"]}
    return f"{'deployments' if match['deployed'] else 'models'}/{match['name']}/predictions", {}


async def fetch_schema(call: Call) -> Any:
    """Fetch the OpenAPI document of the version that would run."""
    name, _, version = call.model_id.partition(":")
    if name.startswith("deployments/") and name.count("/") == 2:
        release = (await call.request("GET", name)).json()["current_release"]
        name, version = quote(release["model"]), quote(release["version"], safe="")
    if version:
        return (await call.request("GET", f"models/{name}/versions/{version}")).json()["openapi_schema"]
    return (await call.request("GET", f"models/{name}")).json()["latest_version"]["openapi_schema"]


async def upload(call: Call, file: InputFile) -> str:
    return str((await call.request("POST", "files", files={"content": file})).json()["urls"]["get"])


async def save_order(call: Call, input: Mapping[str, Any]) -> None:
    """Save the order's fingerprint, unless only its inline files, which Replicate does not keep, identify it."""
    kept = _as_listed(input)
    if not _has_inline_file(input) or any(value for name, value in kept.items() if re.search("prompt|text", name)):
        await call.ctx.save_order(fingerprint(kept))


async def search(input: object, call: Call) -> list[Mapping[str, Any]] | None:
    """Return the model's predictions that match the lost order. Replicate keeps their inputs for an hour."""
    if call.ctx.order is None:
        return None
    window = Window.of(call)
    query = {"created_after": iso_time(window.start), "created_before": iso_time(window.end)}

    def is_match(prediction: Mapping[str, Any]) -> bool:
        return (
            _is_of_model(prediction, call.model_id)
            and prediction.get("source") != "web"
            and not prediction.get("data_removed")
            and fingerprint(_as_listed(prediction.get("input"))) == call.ctx.order
            and window.holds(prediction["created_at"])
        )

    async def read_page(url: str | None) -> tuple[list[Mapping[str, Any]], str | None]:
        page = (await (call.request("GET", url) if url else call.request("GET", "predictions", params=query))).json()
        return [{"id": prediction["id"]} for prediction in filter(is_match, page["results"])], page.get("next")

    return await matches_on_all_pages(call, read_page)


def _is_of_model(prediction: Mapping[str, Any], model_id: str) -> bool:
    name, _, version = model_id.lower().partition(":")
    if version:
        return prediction.get("version") == version
    deployment = prediction.get("deployment")
    return name == (f"deployments/{deployment}" if deployment else str(prediction.get("model"))).lower()


def _has_inline_file(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return any(map(_has_inline_file, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str) and bool(_INLINE_FILE.match(value))


def _as_listed(value: Any) -> Any:
    """Return an input without its inline files, which a listing may show whole, truncated or not at all."""
    if isinstance(value, Mapping):
        return {name: kept for name, item in value.items() if (kept := _as_listed(item)) not in (None, [])}
    if isinstance(value, list):
        return [kept for kept in map(_as_listed, value) if kept is not None]
    return None if _has_inline_file(value) else value


async def poll(call: Call, job: RemoteJob) -> Any:
    prediction = (await call.request("GET", _url(job))).json()
    status, error = prediction["status"], prediction.get("error")
    if status in ("failed", "canceled", "aborted"):
        if _REFUSAL.search(str(error)):
            raise call.error("refused", str(error))
        problem = f"the prediction ended as {status}" + (f": {error}" if error else "")
        raise call.error("failed", problem, cost=0 if status == "aborted" else None)  # it never started
    if status != "succeeded":
        if percentages := _PROGRESS_BAR.findall(str(prediction.get("logs"))[-_LOG_TAIL_CHARACTERS:]):
            call.report_progress(int(percentages[-1]) / 100)
        return None
    if (output := prediction.get("output")) not in (None, []):
        return output
    if prediction.get("data_removed"):
        raise call.no_result(_DELETED, code="PROVIDER_RESULT_LOST")
    if flagged := _REFUSAL.search(f"{error} {prediction.get('logs')}"):
        raise call.error("refused", f"the prediction has no output, and its log says {flagged[0]!r}")
    if output is None and call.is_attached:  # the flag is not documented
        raise call.no_result(_DELETED, code="PROVIDER_RESULT_LOST")
    raise call.no_result("the prediction succeeded with no output")


async def cancel(call: Call, job: RemoteJob) -> None:
    await call.request("POST", f"{_url(job)}/cancel")


def read_fault(response: httpx.Response) -> Fault:
    body = json_of(response)
    message = ": ".join(str(body[name]) for name in ("title", "detail") if body.get(name)) or response.text
    wait = _RESETS_IN.search(message)
    reason: Reason | None = "unknown_model" if _NO_SUCH_VERSION.search(message) else None
    if _REFUSAL.search(message):
        reason = "refused"
    if response.status_code == 404 and re.search(r"/models/[^/]+/[^/]+/predictions$", response.request.url.path):
        message += ". Only official models run by their name alone, so write any other as owner/name:version"
    return Fault(message, reason, retry_after=float(wait[1]) if wait else None)


def _url(job: RemoteJob) -> str:
    return f"predictions/{quote(job['id'], safe='')}"
