"""The atomic patterns that generate or transcribe audio."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from orchestral_core import (
    Alternative,
    AtomicPattern,
    AudioAsset,
    DispatchEnvelope,
    Omittable,
    create_pattern_fn,
)
from orchestral_core._internal import TranscriptSegment, TranscriptWord

from ._base import REFERENCES, AtomicInput, Count, Handle, NonEmpty, Slot, SlotModel, atomic

TEXT_TO_SPEECH_PATTERN_ID = "text-to-speech"
TEXT_TO_AUDIO_PATTERN_ID = "text-to-audio"
AUTOMATIC_SPEECH_RECOGNITION_PATTERN_ID = "automatic-speech-recognition"


class AudioOutput(DispatchEnvelope):
    """The sound that a model made."""

    modality: Literal["audio"]
    assets: list[AudioAsset]
    audio_duration_ms: Omittable[Count] = None


class TextToSpeechReferences(SlotModel):
    """The slots of `text-to-speech`."""

    voice_clone: Annotated[Handle, Slot("audio", "A recording of the voice to imitate.")] = None


class TextToSpeechInput(AtomicInput):
    """What to say."""

    text: Annotated[NonEmpty, Field(description="The exact words to speak, with no directions.")]
    references: Annotated[Omittable[TextToSpeechReferences], Field(description=REFERENCES)] = None


class TextToSpeechOutput(AudioOutput):
    """The spoken words."""


def create_text_to_speech_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[TextToSpeechInput, TextToSpeechOutput]:
    """Create the `text-to-speech` pattern, which reads text aloud."""
    return atomic(
        TEXT_TO_SPEECH_PATTERN_ID,
        TextToSpeechInput,
        TextToSpeechOutput,
        description="Read text aloud in a synthetic or cloned voice.",
        search_hint="TTS: say, speak, pronounce, recite, announce or narrate these words, lines, sentences, paragraph "
        "or article out loud, to listen to or hear; record a voiceover, voice-over, narration, dub, audiobook, "
        "greeting or spoken announcement; male or female narrator, accent; clone or imitate my voice, sound like me; "
        "read a book or a bedtime story to me",
        namespace="audio-gen",
        slots=TextToSpeechReferences,
        canvas=True,
        alternatives=alternatives,
    )


class TextToAudioInput(AtomicInput):
    """What the sound should be like."""

    prompt: Annotated[NonEmpty, Field(description="Genre, instruments, tempo and mood, or what makes the sound.")]
    mode: Annotated[Literal["music", "sfx", "ambient"], Field(description="The kind of sound.")] = "music"
    n: Annotated[int, Field(ge=1, le=4, description="How many versions to make.")] = 1
    duration_seconds: Annotated[float, Field(ge=1, le=120, description="The length of each.")] = 10
    output_format: Annotated[Literal["mp3", "wav", "flac"], Field(description="The file type.")] = "mp3"
    seed: Annotated[Omittable[int], Field(description="Repeats a result, where the model allows.")] = None


class TextToAudioOutput(AudioOutput):
    """The new music or sound."""


def create_text_to_audio_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[TextToAudioInput, TextToAudioOutput]:
    """Create the `text-to-audio` pattern, which generates music or a sound effect from a prompt."""
    return atomic(
        TEXT_TO_AUDIO_PATTERN_ID,
        TextToAudioInput,
        TextToAudioOutput,
        description="Generate music, a sound effect or ambient sound from a written description.",
        search_hint="compose a song, tune, melody, beat, loop, jingle, theme, intro, instrumental, soundtrack, score "
        "or background track; piano, guitar, drums, synth, orchestra, jazz, rock, electronic, lo-fi; upbeat or "
        "relaxing; SFX, foley, noise, ambience, atmosphere, soundscape, such as rain, thunder, wind, birds, "
        "footsteps, a door, a crowd, an explosion, a whoosh or a chime; ringtone, lullaby, alarm, notification, "
        "hold music, violin, bass, hip hop, classical, BPM",
        namespace="audio-gen",
        alternatives=alternatives,
    )


class AutomaticSpeechRecognitionReferences(SlotModel):
    """The slots of `automatic-speech-recognition`."""

    source: Annotated[Handle, Slot("audio", "The recording to transcribe.", required=True)] = None


class AutomaticSpeechRecognitionInput(AtomicInput):
    """Hints for transcribing `source`. Many models also read `timestamps` (segment, word or none) and `format`."""

    language: Annotated[Omittable[str], Field(description="The language spoken, as a BCP-47 tag.")] = None
    prompt: Annotated[Omittable[str], Field(description="Names and terms that may occur, rightly spelled.")] = None
    references: Annotated[Omittable[AutomaticSpeechRecognitionReferences], Field(description=REFERENCES)] = None


class AutomaticSpeechRecognitionOutput(DispatchEnvelope):
    """What was said."""

    modality: Literal["text"]
    text: Annotated[str, Field(max_length=262_144)]
    segments: Omittable[list[TranscriptSegment]] = None
    words: Omittable[list[TranscriptWord]] = None
    audio_duration_ms: Omittable[Count] = None
    language: Omittable[Annotated[str, Field(max_length=64)]] = None


def create_automatic_speech_recognition_pattern(
    alternatives: Sequence[Alternative] | None = None,
) -> AtomicPattern[AutomaticSpeechRecognitionInput, AutomaticSpeechRecognitionOutput]:
    """Create the `automatic-speech-recognition` pattern, which transcribes a recording."""
    return atomic(
        AUTOMATIC_SPEECH_RECOGNITION_PATTERN_ID,
        AutomaticSpeechRecognitionInput,
        AutomaticSpeechRecognitionOutput,
        description="Transcribe the speech in an audio recording, with timestamps if asked.",
        search_hint="ASR, STT, speech to text: write down, type out or convert to written words what is said or "
        "spoken, what they are saying or talking about, in a recorded voice memo, voice note, voicemail, podcast, "
        "interview, lecture, call or meeting; transcript, transcription, dictation, minutes; subtitles, closed "
        "captions or SRT or VTT with timings, for a video; take down the lyrics",
        namespace="audio-gen",
        slots=AutomaticSpeechRecognitionReferences,
        alternatives=alternatives,
    )


text_to_speech = create_pattern_fn(TEXT_TO_SPEECH_PATTERN_ID, TextToSpeechInput, TextToSpeechOutput)
"""Read text aloud, as a step of a meta. To imitate a voice, pass a recording in the `voiceClone` slot.

```python
async def greet(ctx: ExecutionContext) -> Asset:
    speech = await text_to_speech(ctx, {"text": "Welcome to Fox Tea."})
    return speech.assets[0]
```
"""
text_to_audio = create_pattern_fn(TEXT_TO_AUDIO_PATTERN_ID, TextToAudioInput, TextToAudioOutput)
"""Generate music or a sound effect from a `prompt`, as a step of a meta."""
automatic_speech_recognition = create_pattern_fn(
    AUTOMATIC_SPEECH_RECOGNITION_PATTERN_ID, AutomaticSpeechRecognitionInput, AutomaticSpeechRecognitionOutput
)
"""Transcribe the recording in the `source` slot, as a step of a meta. The output has the `text`."""
