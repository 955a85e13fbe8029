"""The `generateContent` endpoint, which serves every capability except video."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from .._providers.fields import extra, present, request_body
from .._providers.inputs import PICTURE_FORMATS, input_file
from .._providers.outputs import usage_output
from ..http import Call, InputFile

FINISHES = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}

_INLINE_BYTES = 14_000_000
"""The limit for all the pictures in a request, which must stay under 20 MB as base64."""
_REFUSALS = {
    *("SAFETY", "IMAGE_SAFETY", "PROHIBITED_CONTENT", "IMAGE_PROHIBITED_CONTENT", "BLOCKLIST", "SPII"),
    *("RECITATION", "IMAGE_RECITATION", "MODEL_ARMOR", "ESCALATION"),
}


@dataclass(frozen=True, slots=True)
class Candidate:
    parts: list[Mapping[str, Any]]
    """The answer, without the model's thoughts and the drafts among them."""
    finish: str
    usage: dict[str, Any]
    """The output's `usage` field, or an empty dict."""

    @property
    def text(self) -> str:
        return "".join(part.get("text", "") for part in self.parts)

    def media(self, call: Call, modality: str) -> list[dict[str, str]]:
        """Return each piece of media, with its base64 `data` and its `mimeType`. Raises if there is none."""
        blobs = [part["inlineData"] for part in self.parts if part.get("inlineData", {}).get("data")]
        if not blobs:
            said = f", and says {self.text!r}" if self.text else ""
            raise call.no_result(f"the reply ({self.finish or 'no finish reason'}) contains no {modality}{said}")
        return blobs


def model_path(call: Call) -> str:
    return call.model_id if "/" in call.model_id else f"models/{call.model_id}"


def first_candidate(call: Call, reply: Mapping[str, Any]) -> Any:
    """Return the answer in a reply, or in one event of a stream."""
    call.ctx.request_id = reply.get("responseId", call.ctx.request_id)
    if blocked := reply.get("promptFeedback", {}).get("blockReason"):
        raise call.error("refused", f"the prompt was blocked ({blocked})")
    candidate = (reply.get("candidates") or [{}])[0]
    finish = candidate.get("finishReason")
    if finish in _REFUSALS:
        raise call.error("refused", f"the reply was blocked ({finish}). {candidate.get('finishMessage', '')}")
    if finish == "PUP_LIMITED_DISABLED":
        call.paid = False  # nothing was served, so another model may be tried
        raise call.error("blocked", f"Google has limited or disabled this account ({finish})")
    return candidate


def usage_of(reply: Mapping[str, Any]) -> dict[str, Any]:
    """Return the output's `usage` field. Thoughts are billed as output."""
    return usage_output(reply.get("usageMetadata"), "promptTokenCount", "candidatesTokenCount", "thoughtsTokenCount")


async def input_files(call: Call) -> list[InputFile]:
    formats, refs = PICTURE_FORMATS | {"image/heic"}, call.ctx.assets
    return [await input_file(call, ref, formats, _INLINE_BYTES // len(refs)) for ref in refs]


async def generate(
    input: BaseModel, call: Call, text: str, config: Mapping[str, Any], system: str | None = None
) -> Candidate:
    """Send the text, followed by every input asset in order."""
    files = await input_files(call)
    parts = [{"text": text}, *({"inlineData": {"mimeType": file.mime, "data": file.base64}} for file in files)]
    fields = {
        "contents": [{"role": "user", "parts": parts}],
        "systemInstruction": {"parts": [{"text": system}]} if system else None,
        "generationConfig": present({**config, "seed": extra(input, "seed")}),
    }
    body = request_body(input, call, fields)
    reply = (await call.order(f"{model_path(call)}:generateContent", json=body)).json()
    candidate = first_candidate(call, reply)
    answer = [part for part in (candidate.get("content") or {}).get("parts") or [] if not part.get("thought")]
    return Candidate(answer, candidate.get("finishReason", ""), usage_of(reply))
