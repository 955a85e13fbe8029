"""Music, by `/music`, and sound effects, by `/sound-generation`."""

from typing import Any

from orchestral_patterns.atomics import TextToAudioInput

from .._providers.audio import audio_output
from .._providers.fields import extras, request_body
from ..http import Call
from ._formats import playable, pop_query

_PCM_RATE = 24_000
"""The highest that every plan may ask for."""


async def compose(input: TextToAudioInput, call: Call) -> dict[str, Any]:
    is_music, seconds = call.model_id.startswith("music"), input.duration_seconds
    shortest, longest = (3, 600) if is_music else (0.5, 30)
    if is_music and input.mode != "music":
        raise call.error("unsupported", f"it makes music, and the mode is {input.mode!r}")
    if not shortest <= seconds <= longest:
        raise call.error("unsupported", f"it cannot take durationSeconds={seconds:g}, only {shortest} to {longest}")
    for key, is_given in (
        ("n", input.n > 1),
        ("seed", input.seed is not None),
        ("flac", input.output_format == "flac"),
    ):
        if is_given:
            raise call.error("unsupported", f"it cannot take {key}")
    fields: dict[str, Any]
    if is_music:
        fields = {"prompt": input.prompt, "music_length_ms": round(seconds * 1000)} | extras(input, "forceInstrumental")
    else:
        fields = {"text": input.prompt, "duration_seconds": seconds} | extras(input, "loop", "promptInfluence")
    fields["output_format"] = f"pcm_{_PCM_RATE}" if input.output_format == "wav" else None
    body = request_body(input, call, fields) | {"model_id": call.model_id}
    query = pop_query(body)
    audio = (await call.order("music" if is_music else "sound-generation", params=query, json=body)).content
    # Bare samples do not say how many channels they have, but the length that was ordered does.
    name, _, rate = str(query.get("output_format")).partition("_")
    is_stereo = name == "pcm" and len(audio) > 3 * int(rate) * seconds
    return await audio_output(call, playable(audio, query.get("output_format"), 2 if is_stereo else 1))
