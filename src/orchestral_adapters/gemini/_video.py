"""Video, as an interaction that runs in the background."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from orchestral_patterns.atomics import ImageToVideoInput, TextToVideoInput

from .._providers.fields import extra, present, request_body
from .._providers.outputs import media_output, usage_output
from ..http import Call, RemoteJob, run_queued
from ._content import input_files

_RATIOS = (None, "16:9", "9:16")
_FILE = re.compile(r"(?:^|/)(files/[\w-]+)(:download.*)?$")
_REFUSAL = re.compile("safety|prohibited|blocked|policy", re.IGNORECASE)


async def film(input: TextToVideoInput | ImageToVideoInput, call: Call) -> dict[str, Any]:
    async def submit() -> RemoteJob:
        return {"id": (await call.order("interactions", json=await _body(input, call))).json()["id"]}

    async def poll(job: RemoteJob) -> Any:
        interaction = (await call.request("GET", _url(job))).json()
        status = interaction["status"]
        if status in ("failed", "cancelled", "incomplete", "budget_exceeded"):
            said = "; ".join(f"{it.get('message')} ({it.get('code')})" for it in interaction.get("errors") or ())
            raise call.error("refused" if _REFUSAL.search(said) else "failed", f"it ended as {status}. {said}")
        if status != "completed":
            return None
        for file in filter(None, (_FILE.search(clip.get("uri", "")) for clip in _clips(interaction))):
            if (await call.request("GET", file[1])).json().get("state") == "PROCESSING":
                return None
        return interaction

    async def cancel(job: RemoteJob) -> None:
        await call.request("POST", f"{_url(job)}/cancel")

    interaction = await run_queued(call, submit, poll, cancel)
    if not (links := [_link(clip) for clip in _clips(interaction)]):
        raise call.no_result("the interaction completed with no video")
    usage = usage_output(interaction.get("usage"), "total_input_tokens", "total_output_tokens", "total_thought_tokens")
    return media_output(input, call, "video", await call.download_all(links)) | usage


async def _body(input: TextToVideoInput | ImageToVideoInput, call: Call) -> dict[str, Any]:
    ratio, seconds = extra(input, "aspectRatio"), extra(input, "durationSeconds")
    if ratio not in _RATIOS or extra(input, "n") not in (None, 1):
        raise call.error("unsupported", "it makes one clip in a call, with an aspectRatio of 16:9 or 9:16")
    if not isinstance(seconds, int | float | None):
        raise call.error("invalid_input", f"durationSeconds cannot be {seconds!r}")
    pictures = [{"type": "image", "data": file.base64, "mime_type": file.mime} for file in await input_files(call)]
    texts = [{"type": "text", "text": input.prompt}] if input.prompt else []
    task = "image_to_video" if isinstance(input, ImageToVideoInput) else "reference_to_video"
    shape = {"aspect_ratio": ratio, "resolution": extra(input, "resolution"), "duration": seconds and f"{seconds:g}s"}
    config = {"video_config": {"task": task if pictures else "text_to_video"}, "seed": extra(input, "seed")}
    fields = {
        "input": [{"type": "user_input", "content": [*pictures, *texts]}],
        "response_format": {"type": "video", "delivery": "uri", **present(shape)},  # inline fails above 4 MB
        "generation_config": present(config),
    }
    return request_body(input, call, fields) | {"model": call.model_id, "background": True}


def _clips(interaction: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    outputs = [step for step in interaction.get("steps") or () if step.get("type") == "model_output"]
    return [part for step in outputs for part in step.get("content") or () if part.get("type") == "video"]


def _link(clip: Mapping[str, Any]) -> str:
    if clip.get("data"):
        return f"data:;base64,{clip['data']}"
    return f"{file[1]}:download?alt=media" if (file := _FILE.search(clip["uri"])) else str(clip["uri"])


def _url(job: RemoteJob) -> str:
    return f"interactions/{quote(job['id'], safe='')}"
