"""Transcripts, by `/speech-to-text`."""

import re
from typing import Any

from orchestral_patterns.atomics import AutomaticSpeechRecognitionInput

from .._providers.audio import language_code, transcript_output
from .._providers.fields import extra, extras, request_body
from ..http import Call
from ._formats import pop_query

_SENTENCE_END = re.compile(r"[.!?\u2026\u3002\uff01\uff1f][\"'\u201d)]*$")
_MAX_SEGMENT_SECONDS = 15
_MAX_TERM_WORDS, _MAX_TERM_CHARACTERS = 5, 50


async def transcribe(input: AutomaticSpeechRecognitionInput, call: Call) -> dict[str, Any]:
    timestamps = extra(input, "timestamps")
    terms = [term.strip() for term in re.split(r"[,;\n]", input.prompt or "") if term.strip()]
    if any(len(term) > _MAX_TERM_CHARACTERS or len(term.split()) > _MAX_TERM_WORDS for term in terms):
        raise call.error("unsupported", "it takes a prompt only as a list of short terms, with commas between them")
    fields = {
        "language_code": language_code(input.language),
        "keyterms": terms or None,
        "timestamps_granularity": "none" if timestamps == "none" else "word",
        **extras(input, "diarize", "numSpeakers", "tagAudioEvents", "seed"),
    }
    body = {"tag_audio_events": False} | request_body(input, call, fields) | {"model_id": call.model_id}
    files = [("file", await call.file(ref)) for ref in call.ctx.assets_in("source")]
    if not files:
        raise call.error("invalid_input", "there is no recording in the slot 'source'")
    reply = (await call.order("speech-to-text", params=pop_query(body), data=body, files=files)).json()
    tokens = [token for token in reply.get("words") or () if token.get("start") is not None]
    words = [token for token in tokens if token.get("type", "word") == "word"]
    more = {"words": words, "segments": _sentences(tokens), "duration": reply.get("audio_duration_secs")}
    return transcript_output(call, reply | more, timestamps)


def _sentences(tokens: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Group the reply's timed words and spaces into sentences, because it has no segments."""
    sentences: list[dict[str, Any]] = []
    current = None
    for token in tokens:
        is_space = token.get("type") == "spacing"
        if current is None and not is_space:
            sentences.append(current := {"start": token["start"], "text": ""})
        if current is not None:
            current["text"] += token["text"]
            if not is_space:
                current["end"] = token.get("end")
                if _SENTENCE_END.search(token["text"]) or token["start"] - current["start"] > _MAX_SEGMENT_SECONDS:
                    current = None
    return sentences
