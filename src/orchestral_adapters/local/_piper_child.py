"""The child process, and the only place where Piper is imported. It is run as a script, never imported.

It reads a JSON list of texts from each line of its input, and answers with a line that gives a size, then that many
bytes of WAV. It ends when its input closes, so it does not outlive a parent that crashed.
"""

import io
import json
import os
import sys
import wave

from piper import PiperVoice, SynthesisConfig

_PAUSE_SECONDS = 0.2


def serve(path: str, speed: float, speaker: int | None) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not be taken for a reply
    voice = PiperVoice.load(path)
    # Without noise, the same text gives the same bytes.
    config = SynthesisConfig(speaker, voice.config.length_scale / speed, noise_scale=0, noise_w_scale=0)
    pause = bytes(2 * round(voice.config.sample_rate * _PAUSE_SECONDS))
    for line in sys.stdin:
        sentences = (chunk.audio_int16_bytes for text in json.loads(line) for chunk in voice.synthesize(text, config))
        wav = io.BytesIO()
        with wave.open(wav, "wb") as writer:
            writer.setparams((1, 2, voice.config.sample_rate, 0, "NONE", ""))
            writer.writeframes(pause.join(sentences))
        replies.write(b"%d\n%b" % (wav.tell(), wav.getvalue()))
        replies.flush()


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
