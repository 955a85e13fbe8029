"""ComfyUI's queue, its files and its errors."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from orchestral_core import ProviderError

from ..http import Call, Fault, InputFile, RemoteJob, json_of, run_queued


async def upload(call: Call, file: InputFile) -> str:
    """Upload a file, and return the name that a node loads it by. The endpoint accepts audio and video too."""
    name = f"{hashlib.sha256(file.data).hexdigest()[:32]}.{file.name.rpartition('.')[2]}"
    stored = (await call.request("POST", "upload/image", files={"image": file._replace(name=name)})).json()
    return "/".join(filter(None, (stored.get("subfolder"), stored["name"])))


async def run(call: Call, build_graph: Callable[[], Awaitable[Any]], poll_interval: float) -> Mapping[str, Any]:
    """Run a prompt, and return each node's outputs. Its id is saved before the submit, so it is never uncertain."""

    async def submit() -> RemoteJob:
        graph = await build_graph()
        await call.request("GET", "prompt")  # a server that is down leaves no checkpoint, so another model can serve
        return await _submit(call, call.checkpoint["id"] if call.checkpoint else call.ctx.call_token, graph)

    async def poll(job: RemoteJob) -> Mapping[str, Any] | None:
        state = await _state(call, job["id"])
        if state is None:
            raise call.error("failed", "the server no longer has the prompt, as after a cancel or a restart")
        return None if isinstance(state, str) else _outputs(call, state)

    async def cancel(job: RemoteJob) -> None:
        await call.request("POST", "queue", json={"delete": [job["id"]]})
        if await _state(call, job["id"]) == "queue_running":  # older servers interrupt whatever runs
            await call.request("POST", "interrupt", json={"prompt_id": job["id"]})

    if (saved := call.checkpoint) and not (saved["accepted"] or await _state(call, saved["id"])):
        await call.save_checkpoint(await submit())
    return await run_queued(call, submit, poll, cancel, poll_interval=poll_interval)


def links_in(call: Call, outputs: Mapping[str, Any]) -> list[str]:
    """Return links to the files that the nodes saved or, if there are none, to their previews."""
    lists = [items for output in outputs.values() for items in output.values() if isinstance(items, list)]
    files = [item for items in lists for item in items if isinstance(item, dict) and "filename" in item]
    files = [file for file in files if file.get("type") == "output"] or [it for it in files if it.get("type") == "temp"]
    queries = ({name: file.get(name, "") for name in ("filename", "subfolder", "type")} for file in files)
    return [f"{call.provider.base_url}view?{urlencode(query)}" for query in queries]


def read_fault(response: httpx.Response) -> Fault:
    body = json_of(response)
    error = body.get("error") or response.text
    return Fault(_node_errors(body) or str(error.get("message") if isinstance(error, dict) else error))


async def _submit(call: Call, id: str, graph: Any) -> RemoteJob:
    await call.save_checkpoint({"id": id, "accepted": False})
    try:
        reply = (await call.order("prompt", json={"prompt": graph, "prompt_id": id})).json()
    except ProviderError as error:
        if error.kind == "uncertain":
            raise
        # It was not queued, mostly for a model file or a node that this server lacks.
        raise ProviderError(error.message, kind="failed", cost=0, http_status=error.http_status) from error
    if problems := _node_errors(reply):
        call.warn(f"part of the workflow will not run ({problems})")
    return {"id": reply["prompt_id"], "accepted": True}  # older servers choose the id


async def _state(call: Call, id: str) -> str | Mapping[str, Any] | None:
    """Return the name of the queue that holds the prompt, or its history entry once it has left the queues."""
    for name, items in (await call.request("GET", "queue")).json().items():
        if numbers := [item[0] for item in items if item[1] == id]:  # prompts run in the order of their numbers
            call.report_position(sum(item[0] < numbers[0] for item in items) if name == "queue_pending" else None)
            return str(name)
    entry: Mapping[str, Any] | None = (await call.request("GET", f"history/{quote(id, safe='')}")).json().get(id)
    return entry


def _outputs(call: Call, entry: Mapping[str, Any]) -> Mapping[str, Any]:
    status = entry.get("status") or {}
    if status.get("status_str") == "error":
        error = dict(status.get("messages", ())).get("execution_error")
        problem = error and f"{error['node_type']} (node {error['node_id']}) failed: {error['exception_message']}"
        raise call.error("failed", problem or "the prompt was interrupted")
    return dict(entry["outputs"])


def _node_errors(body: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{node.get('class_type')} (node {id}): {error.get('message')}, {error.get('details')}"
        for id, node in (body.get("node_errors") or {}).items()
        for error in node["errors"]
    )
