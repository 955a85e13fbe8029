"""Transcripts, by `/audio/transcriptions`."""

from typing import Any

from orchestral_patterns.atomics import AutomaticSpeechRecognitionInput

from .._providers.audio import language_code, transcript_output
from .._providers.fields import extra, request_body
from ..http import Call
from ._compatibility import send_with_fallbacks
from ._form import form_of


async def transcribe(input: AutomaticSpeechRecognitionInput, call: Call) -> dict[str, Any]:
    timestamps, language = extra(input, "timestamps"), language_code(input.language)
    fields: dict[str, Any] = {"prompt": input.prompt, "response_format": "json"}
    if call.model_id.startswith("gpt-transcribe"):
        fields["languages"] = [language] if language else None
    else:
        fields["language"] = language
    # The GPT transcribers give no times, and refuse a request for them.
    if timestamps != "none" and not call.model_id.startswith("gpt-"):
        fields["response_format"] = "verbose_json"
        fields["timestamp_granularities"] = ["word", "segment"] if timestamps == "word" else ["segment"]
    body = request_body(input, call, fields) | {"model": call.model_id}
    files = [("file", await call.file(ref)) for ref in call.ctx.assets_in("source")]
    if not files:
        raise call.error("invalid_input", "there is no recording in the slot 'source'")
    response = await send_with_fallbacks(
        lambda body: call.order("audio/transcriptions", data=form_of(body), files=files), body
    )
    is_text = body.get("response_format") in ("text", "srt", "vtt")
    return transcript_output(call, response.text if is_text else response.json(), timestamps)
