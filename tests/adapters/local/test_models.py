"""Real Piper and a real recogniser."""

import asyncio
import http.server
import io
import os
import shutil
import subprocess
import sys
import threading
import wave

import pytest

from orchestral_adapters.local import fetch_voice, piper_model, whisper_model
from orchestral_core import DispatchContext, InputError, MissingExtraError, ProviderError, to_asset_refs, validate
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns import (
    AutomaticSpeechRecognitionInput,
    AutomaticSpeechRecognitionOutput,
    TextToSpeechInput,
    TextToSpeechOutput,
)
from tests.adapters.local.recogniser import share_heard, whisper_tiny


@pytest.fixture(scope="module")
def piper():
    model = piper_model()
    yield model
    asyncio.run(model.aclose())


@pytest.fixture(scope="module")
def whisper():
    model = whisper_model(whisper_tiny(), beam_size=1, threads=1)
    yield model
    asyncio.run(model.aclose())


@pytest.fixture
def media():
    return InMemoryMediaStore()


async def say(model, media, text):
    result = await model.call(TextToSpeechInput(text=text), DispatchContext(media=media))
    return validate(TextToSpeechOutput, result.output)


async def hear(model, media, asset, **input):
    ctx = DispatchContext(media=media, assets=to_asset_refs({"source": asset}))
    result = await model.call(AutomaticSpeechRecognitionInput(**input), ctx)
    return validate(AutomaticSpeechRecognitionOutput, result.output)


async def test_what_piper_says_whisper_hears_with_times(piper, whisper, media):
    text = "The quick brown fox jumps over the lazy dog. Then it goes home to sleep."
    speech = await say(piper, media, text)
    heard = await hear(whisper, media, speech.assets[0], language="en-GB")

    assert (speech.cost, speech.model, heard.cost) == (0, "piper:en_US-ljspeech-medium", 0)
    assert not piper.billed and not whisper.billed
    assert share_heard(text, heard.text) >= 0.85
    assert heard.language == "en"
    assert heard.audio_duration_ms == pytest.approx(speech.audio_duration_ms, abs=5)
    starts = [word.start_second for word in heard.words]
    assert starts == sorted(starts) and 1 < starts[-1] < speech.audio_duration_ms / 1000


async def test_speech_is_the_same_across_calls_and_loads(piper, media):
    first, other, again = await asyncio.gather(*(say(piper, media, text) for text in ["One.", "Two.", "One."]))
    await piper.aclose()
    assert first.assets == again.assets == (await say(piper, media, "One.")).assets != other.assets


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Dr. Lee paid $3.50.", "Dr Lee paid 3 dollars 50 cents."),
        ("A [[wiki]] link.", "A [wiki]] link."),
        ("Two\nlines,\0one\u2028file.", "Two lines, one file."),
    ],
)
async def test_text_stays_text(piper, media, written, meant):
    assert (await say(piper, media, written)).assets == (await say(piper, media, meant)).assets


@pytest.mark.parametrize("text", ["...", " \n", "a" * 100_001], ids=["dots", "blank", "too long"])
async def test_text_that_cannot_be_spoken_is_refused(piper, media, text):
    with pytest.raises(ProviderError) as caught:
        await say(piper, media, text)
    assert caught.value.kind == "invalid_input"


async def test_a_voice_in_a_folder_loads_once_and_off_the_loop(piper, media, tmp_path):
    voice = fetch_voice().path
    (tmp_path / "mine.onnx").symlink_to(voice)
    shutil.copy(f"{voice}.json", tmp_path / "mine.onnx.json")
    fast = piper_model(tmp_path, speed=2)

    call, turns = asyncio.create_task(say(fast, media, "Hello, you there.")), 0
    while not call.done():
        turns += 1
        await asyncio.sleep(0.001)
    assert turns > 5
    assert call.result().audio_duration_ms < 0.8 * (await say(piper, media, "Hello, you there.")).audio_duration_ms

    shutil.rmtree(tmp_path)
    assert (await say(fast, media, "Still here.")).audio_duration_ms > 0
    await fast.aclose()


async def test_a_damaged_voice_is_an_error_and_has_another_digest(media, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(b"not a model")
    shutil.copy(f"{fetch_voice().path}.json", tmp_path / "cut.onnx.json")
    assert fetch_voice(tmp_path).digest != fetch_voice().digest
    broken = piper_model(tmp_path / "cut.onnx")
    with pytest.raises(ProviderError, match=r"Piper stopped .*cut\.onnx"):
        await say(broken, media, "Hello.")
    await broken.aclose()


@pytest.mark.parametrize(("voice", "cause"), [("nobody", "no voice nobody"), (".", "0 voices"), ("a.onnx", "a.onnx")])
def test_a_voice_that_is_not_there(voice, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ProviderError, match=cause) as caught:
        fetch_voice(voice)
    assert caught.value.kind == "unusable"


async def test_bad_settings_are_refused(media):
    with pytest.raises(InputError, match="speed"):
        piper_model(speed=0)
    with pytest.raises(ProviderError, match="no speaker 3"):
        await say(piper_model(speaker=3), media, "Hello.")


def test_a_cached_voice_needs_no_request_and_piper_is_never_imported():
    cached = fetch_voice().path
    script = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print("request")
        raise OSError("offline")
sys.addaudithook(refuse)
from orchestral_adapters.local import fetch_voice, piper_model
piper_model()
print(fetch_voice().path, "piper" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{cached} False{os.linesep}"


def test_a_hub_that_is_down_is_asked_once(tmp_path):
    requests = []

    class Down(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            self.send_error(503)

    with http.server.HTTPServer(("127.0.0.1", 0), Down) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        places = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        environment = os.environ | places | {"HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": "0"}
        script = "from orchestral_adapters.local import fetch_voice; fetch_voice()"
        result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
        hub.shutdown()
    assert "cannot download the voice" in result.stderr
    assert len(requests) == 1


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "piper", None)
    with pytest.raises(MissingExtraError, match=r"piper is not installed.*\[local\]"):
        piper_model()


async def test_silence_has_no_words(whisper, media):
    silence = io.BytesIO()
    with wave.open(silence, "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(64000))
    heard = await hear(whisper, media, await media.put(silence.getvalue()), language="en")
    assert (heard.text, heard.segments, heard.audio_duration_ms) == ("", [], 2000)


@pytest.mark.parametrize("data", [b"not a sound", b"ffconcat version 1.0\nfile other.wav\n", b"RIFF\0\0\0\0WAVE"])
async def test_what_is_not_sound_is_refused(whisper, media, data):
    with pytest.raises(ProviderError) as caught:
        await hear(whisper, media, await media.put(data))
    assert caught.value.kind == "invalid_input"


@pytest.mark.parametrize(("folder", "cause"), [("absent", "no folder"), (".", "cannot load")])
async def test_a_folder_without_a_whisper_model(folder, cause, media, tmp_path):
    with pytest.raises(ProviderError, match=cause) as caught:
        await hear(whisper_model(tmp_path / folder), media, await media.put(b"sound"))
    assert caught.value.kind == "unusable"


def test_a_whisper_model_comes_from_the_hub_cache_or_says_that_it_cannot(tmp_path):
    repository, commit = tmp_path / "models--Systran--faster-whisper-tiny", "a" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    shutil.copytree(whisper_tiny(), repository / "snapshots" / commit, copy_function=os.symlink)
    script = """
import asyncio
from orchestral_adapters.local import whisper_model
from orchestral_core import DispatchContext, ProviderError, to_asset_refs
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns import AutomaticSpeechRecognitionInput
async def main():
    media = InMemoryMediaStore()
    ctx = DispatchContext(media=media, assets=to_asset_refs({"source": await media.put(b"not a sound")}))
    for name in ("tiny", "small"):
        try:
            await whisper_model(name).call(AutomaticSpeechRecognitionInput(), ctx)
        except ProviderError as error:
            print(error)
asyncio.run(main())
"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    loaded, absent = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).splitlines()
    assert "the source has no sound" in loaded
    assert "cannot download the Whisper model small" in absent
