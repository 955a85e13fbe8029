"""`examples/product_video`, run as a user runs it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from orchestral_adapters.local import whisper_model
from orchestral_core import DispatchContext, to_asset_refs
from orchestral_patterns.atomics import AutomaticSpeechRecognitionInput
from tests.adapters.mocks.blocking import ElevenLabsMock, OpenAIMock, completion
from tests.adapters.mocks.media import picture
from tests.adapters.mocks.queues import FalMock, ReplicateMock
from tests.adapters.mocks.server import KEY, Reply
from tests.patterns.recipes.harness import EXAMPLE, MUSIC_HZ, OPS, PHOTO, frame_at, tone
from tests.patterns.recipes.video import watch

SETTING = re.compile(r"(TEXT|VISION|IMAGE|VIDEO|SPEECH|MUSIC|OPENAI|GOOGLE|GEMINI|FAL|REPLICATE|ELEVENLABS)_.*")


class Example:
    def __init__(self, state, **settings):
        self.state = state
        self.env = {name: value for name, value in os.environ.items() if not SETTING.fullmatch(name)}
        self.env |= {"no_proxy": f"127.0.0.1,{os.environ.get('no_proxy', '')}", **settings}
        self.command = [sys.executable, EXAMPLE / "main.py", "--state", state, "--resolution", "360p"]

    def run(self, *arguments, typed="", code=0):
        done = subprocess.run([*self.command, *arguments], env=self.env, input=typed, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    def kill_once_parked(self, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*self.command, *arguments], env=self.env, **pipes) as process:
            shown = ""
            while "is parked" not in shown and (line := process.stdout.readline()):
                shown += line
            process.kill()
            assert process.wait() == -signal.SIGKILL, shown
        return shown

    @property
    def video(self):
        return (self.state / "final-video.mp4").read_bytes()


@pytest.mark.services
def test_offline_it_is_killed_while_parked_and_finishes_after_the_pick(tmp_path):
    example = Example(tmp_path)
    shown = example.kill_once_parked("--brief", "Meet Fox Tea. Try it.", "--aspect-ratio", "9:16", "--also", "1:1")
    assert "draft-3.jpg" in shown and "pan and zoom" in shown and not (tmp_path / "final-video.mp4").exists()

    assert "voice.wav  piper:" in example.run("--pick", "2")

    video, subtitles = watch(example.video), (tmp_path / "subtitles.srt").read_text()
    assert "Meet Fox Tea.\n" in subtitles and "Try it.\n" in subtitles
    assert video.codecs == ["h264", "aac"] and video.picture_seconds == pytest.approx(video.sound_seconds, abs=0.04)
    assert video.loudness(0.5, 1.5) > 2 * video.loudness(0, 0.45) > 0
    assert frame_at(example.video, 1).shape == (640, 360)
    assert frame_at((tmp_path / "final-video-1x1.mp4").read_bytes(), 1).shape == (360, 360)


@pytest.mark.services
async def test_a_recogniser_hears_the_script_over_the_music(tmp_path):
    from tests.adapters.local.recogniser import share_heard, whisper_tiny

    example, brief = Example(tmp_path), "This black tea is slowly smoked over pine. One tin makes a lot of warm cups."
    example.run("--brief", brief, typed="9\nmore\n5\n")

    sound = await OPS.concat_audio([(await OPS.media.put(example.video)).asset_id])
    ctx = DispatchContext(media=OPS.media, assets=to_asset_refs({"source": sound}))
    whisper = whisper_model(whisper_tiny())
    heard = await whisper.call(AutomaticSpeechRecognitionInput(language="en"), ctx)
    await whisper.aclose()
    assert share_heard(brief, heard.output["text"]) >= 0.85


@pytest.mark.services
async def test_with_keys_it_uses_providers_and_outlives_their_links(tmp_path):
    still = await OPS.media.put(PHOTO)
    clip = await OPS.media.read((await OPS.pan_and_zoom(still.asset_id, 1, size=(64, 36))).asset_id)
    with ExitStack() as stack:
        kinds = {
            "TEXT": OpenAIMock,
            "IMAGE": FalMock,
            "VIDEO": ReplicateMock,
            "SPEECH": ElevenLabsMock,
            "MUSIC": FalMock,
        }
        mocks = {role: stack.enter_context(kind()) for role, kind in kinds.items()}
        script, scenes = '{"sentences": ["Fox Tea."]}', '{"scenes": [{"setting": "A", "motion": "B"}], "music": "C"}'
        mocks["TEXT"].next("order", completion(script), completion(scenes))
        mocks["IMAGE"].next("result", FalMock.refused)
        mocks["IMAGE"].next("download", Reply(picture(colour="red")), Reply(picture(colour="blue")))
        mocks["VIDEO"].gives("out.mp4")
        mocks["VIDEO"].always("download", Reply(clip))
        mocks["MUSIC"].gives("out.wav")
        mocks["MUSIC"].always("download", Reply(tone(3, MUSIC_HZ)))
        example = Example(
            tmp_path,
            **dict.fromkeys(["OPENAI_API_KEY", "FAL_KEY", "REPLICATE_API_TOKEN", "ELEVENLABS_API_KEY"], KEY),
            **{f"{role}_BASE_URL": mock.url for role, mock in mocks.items()},
            **{f"{role}_PRICE": "0.10" for role in mocks},
            TEXT_MODEL="openai:writer",
            IMAGE_MODEL="fal:acme/edit",
            VIDEO_MODEL="replicate:acme/film",
            SPEECH_MODEL="elevenlabs:speaker",
            SPEECH_VOICE="ada",
            MUSIC_MODEL="fal:acme/music",
        )

        shown = example.kill_once_parked("--budget", "2")
        offered = re.findall(r"draft-(\d)\.png", shown)
        assert len(offered) == 2 and "Price of the rest: $0.30" in shown
        mocks["IMAGE"].always("download", Reply(status=404))
        shown = example.run("--pick", offered[1])

        assert "video.mp4  replicate:acme/film" in shown and "Skipped draft-" in shown and "Spent: $0.70" in shown
        assert frame_at(example.video, 0).shape == (360, 640)
        assert mocks["VIDEO"].seen("order")[0].json["input"]["image"].startswith("data:image/png")

        example.env["SPEECH_VOICE"] = "bob"
        assert "Spent: $0.80" in example.run("--redo", "voice")
        orders = {role: len(mock.seen("order")) for role, mock in mocks.items()}
        assert orders == {"TEXT": 2, "IMAGE": 3, "VIDEO": 1, "SPEECH": 2, "MUSIC": 1}
        assert "/bob/" in mocks["SPEECH"].seen("order")[1].path
        assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.services
@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--pick", "1"], {}, "no job yet"),
        (["missing.jpg"], {}, "missing.jpg"),
        ([], {"VIDEO_MODEL": "film"}, "provider:model"),
        ([], {"VIDEO_MODEL": "fal:acme/film"}, "FAL_KEY"),
        ([], {"SPEECH_VOICE": "nobody"}, "there is no voice"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(tmp_path, arguments, settings, message):
    shown = Example(tmp_path, **settings).run(*arguments, code=1)
    assert message in shown and "Traceback" not in shown
