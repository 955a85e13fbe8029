"""The podcast and the vertical clips, run as a user runs them, on real Piper voices and a real Whisper."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tests.adapters.ffmpeg.media_files import RATE, X264, Decoded, box_of, lufs, made, true_peak
from tests.adapters.local.recogniser import share_heard, whisper_tiny
from tests.pages import ROOT

pytestmark = pytest.mark.services

ARTICLE = "# Black tea\n\nThe leaves are dried over a slow fire.\n\nThat is why the cup smells of smoke.\n"


def run(name, *arguments):
    done = subprocess.run([sys.executable, ROOT / "examples" / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def podcast(tmp_path_factory):
    folder = tmp_path_factory.mktemp("podcast")
    (folder / "article.md").write_text(ARTICLE)
    return run("podcast.py", folder / "article.md", "--out", folder), (folder / "podcast.mp3").read_bytes()


def test_an_article_becomes_a_podcast_with_two_voices_at_one_loudness(podcast):
    printed, mp3 = podcast
    samples = Decoded(mp3).samples
    assert re.findall(r"^(\w+): ", printed, re.MULTILINE) == ["host", "guest", "host", "host"]
    assert lufs(samples) == pytest.approx(-16, abs=1) and true_peak(samples) < -1

    def pitch(part):
        frames = part[: len(part) // 2400 * 2400].reshape(-1, 2400)
        voiced = frames[frames.std(axis=1) > 0.08]
        correlation = np.fft.irfft(abs(np.fft.rfft(voiced, 4800)) ** 2)[:, 160:700]
        return RATE / np.median(correlation.argmax(axis=1) + 160)

    sounding = np.flatnonzero(abs(samples) > 1e-4)
    turns = np.split(samples, sounding[:-1][np.diff(sounding) > 0.35 * RATE])
    assert np.ptp([lufs(turn) for turn in turns[-3:]]) < 2
    assert pitch(turns[-1]) > 1.3 * pitch(turns[-3])


def test_a_recording_becomes_captioned_vertical_clips(podcast, tmp_path):
    (tmp_path / "talk.mp4").write_bytes(
        made(f"-f lavfi -i color=navy:s=320x180 -i in -shortest {X264}", given=podcast[1])
    )
    options = ("--seconds", "5", "--width", "180", "--whisper", whisper_tiny(), "--out", tmp_path)
    printed = run("vertical_clips.py", tmp_path / "talk.mp4", *options)

    clips = [Decoded(path.read_bytes()) for path in tmp_path.glob("clip-*.mp4")]
    assert len(clips) >= 2 and share_heard("black tea the leaves are dried", printed) > 0.6
    for clip in clips:
        lit = {box_of(frame[:, :, 0] - frame[:, :, 2] > 110) for frame in clip.frames} - {None}
        assert clip.size == (180, 320) and len(lit) >= 3 and max(box[3] for box in lit) <= 240
        assert lufs(clip.samples) == pytest.approx(-16, abs=1)
