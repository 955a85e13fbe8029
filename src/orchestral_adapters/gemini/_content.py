"""`generateContent`, the one route behind every capability."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from .._providers.fields import extra, present, request_body
from ..http import Call, from_base64

REFUSALS = {
    *("SAFETY", "IMAGE_SAFETY", "PROHIBITED_CONTENT", "IMAGE_PROHIBITED_CONTENT", "BLOCKLIST", "SPII"),
    *("RECITATION", "IMAGE_RECITATION", "MODEL_ARMOR", "ESCALATION", "PUP_LIMITED_DISABLED"),
}


@dataclass(frozen=True, slots=True)
class Candidate:
    parts: list[Mapping[str, Any]]
    """The answer, without the model's thoughts and the drafts among them."""
    finish: str
    usage: Mapping[str, Any]

    @property
    def text(self) -> str:
        return "".join(part.get("text", "") for part in self.parts)

    def media(self, call: Call, modality: str) -> list[tuple[bytes, str]]:
        """The bytes and the stated type of each piece of media. There is at least one."""
        blobs = [part["inlineData"] for part in self.parts if part.get("inlineData", {}).get("data")]
        if not blobs:
            said = f", and says {self.text!r}" if self.text else ""
            raise call.no_result(f"the reply ({self.finish}) holds no {modality}{said}")
        return [(from_base64(blob["data"]), blob.get("mimeType", "")) for blob in blobs]


def model_path(call: Call) -> str:
    return call.model_id if "/" in call.model_id else f"models/{call.model_id}"


def first_candidate(call: Call, reply: Mapping[str, Any]) -> Any:
    """The answer in a reply, or in one event of a stream."""
    call.ctx.request_id = reply.get("responseId", call.ctx.request_id)
    if blocked := reply.get("promptFeedback", {}).get("blockReason"):
        raise call.error("refused", f"the prompt was blocked ({blocked})")
    return (reply.get("candidates") or [{}])[0]


async def generate(
    input: BaseModel, call: Call, text: str, config: Mapping[str, Any], system: str | None = None
) -> Candidate:
    """Send the text, followed by every input asset in order."""
    files = [await call.file(ref) for ref in call.ctx.assets]
    parts = [{"text": text}, *({"inlineData": {"mimeType": file.mime, "data": file.base64}} for file in files)]
    fields = {
        "contents": [{"role": "user", "parts": parts}],
        "systemInstruction": {"parts": [{"text": system}]} if system else None,
        "generationConfig": present({**config, "seed": extra(input, "seed")}),
    }
    body = request_body(input, call, fields)
    reply = (await call.order(f"{model_path(call)}:generateContent", json=body)).json()
    candidate = first_candidate(call, reply)
    finish = candidate.get("finishReason", "no finish reason")
    if finish in REFUSALS:
        raise call.error("refused", f"the reply was blocked ({finish}). {candidate.get('finishMessage', '')}")
    answer = [part for part in (candidate.get("content") or {}).get("parts") or [] if not part.get("thought")]
    return Candidate(answer, finish, reply.get("usageMetadata") or {})
