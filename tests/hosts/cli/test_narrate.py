"""`orchestral narrate`, with real Piper, ffmpeg and SQLite."""

import asyncio
import http.server
import os
import pty
import re
import shutil
import subprocess
import sys
import threading
from contextlib import aclosing, suppress
from datetime import timedelta

import pytest

from orchestral_adapters.local import fetch_voice
from orchestral_core.memory import InMemoryMediaStore
from orchestral_hosts._files import save_asset
from orchestral_hosts.cli._narrate import narrate as narrate_command
from orchestral_runtime.sqlite import SqliteJobStore
from tests.hosts.cli.command import ENVIRONMENT, ORCHESTRAL, TOUR, assert_one_line, run, share_of_script_heard
from tests.patterns.recipes.video import assert_plays, watch

NARRATE = [ORCHESTRAL, "narrate", "doc.md", "-o", "out.mp4", "--state", "state"]
DOCUMENT = """# A short story

A question can wait for days. Nothing is lost.

## The second part

![](replay.svg)

The work goes on.
"""


def work_done(result):
    """How many sentences were spoken, and how many scenes encoded."""
    assert (result.returncode, result.stderr) == (0, "")
    return tuple(map(int, re.search(r"Spoke (\d+) .* encoded (\d+) ", result.stdout).groups()))


async def finished_sentences(state):
    if not (state / "jobs.db").exists():
        return {}
    async with aclosing(SqliteJobStore(state / "jobs.db")) as store:
        jobs = await store.query({"patternId": "text-to-speech", "status": ["done"]})
    return {job.id: job.input["text"] for job in jobs}


@pytest.mark.services
async def test_a_document_survives_a_kill_and_an_edit_and_is_understood(tmp_path):
    shutil.copy(TOUR.with_name("replay.svg"), tmp_path)
    (document := tmp_path / "doc.md").write_text(DOCUMENT)
    (output := tmp_path / "out.mp4").write_bytes(b"the old video")

    with subprocess.Popen(NARRATE, cwd=tmp_path, env=ENVIRONMENT | {"TMPDIR": str(tmp_path)}) as first:
        while len(await finished_sentences(tmp_path / "state")) < 2:
            assert first.poll() is None
            await asyncio.sleep(0.05)
        first.kill()
    before = await finished_sentences(tmp_path / "state")
    assert output.read_bytes() == b"the old video"

    assert run(*NARRATE, cwd=tmp_path).returncode == 0
    video, after = watch(output.read_bytes()), await finished_sentences(tmp_path / "state")
    assert_plays(video)
    assert len(video.script) == 5
    assert before.items() <= after.items() and sorted(after.values()) == sorted(video.script)
    assert await share_of_script_heard(" ".join(video.script), output) >= 0.85

    document.write_text(document.read_text().replace("wait for days", "wait for weeks"))
    assert work_done(run(*NARRATE, cwd=tmp_path)) == (1, 1)
    assert watch(output.read_bytes()).script == [text.replace("days", "weeks") for text in video.script]


@pytest.mark.services
def test_state_is_in_the_cache_folder_and_knows_the_voice(tmp_path):
    (tmp_path / "[b]é.md").write_text("Hello.")
    (tmp_path / "voice").mkdir()
    (tmp_path / "voice/v.onnx").symlink_to(fetch_voice().path)
    shutil.copy(f"{fetch_voice().path}.json", settings := tmp_path / "voice/v.onnx.json")

    def narrate():
        places = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
        result = run(ORCHESTRAL, "narrate", "[b]é.md", "--voice", "voice", cwd=tmp_path, **places)
        assert "Wrote [b]é.mp4" in result.stdout, result.stderr
        return work_done(result), (tmp_path / "[b]é.mp4").read_bytes()

    work, video = narrate()
    assert work == (1, 1)
    assert narrate() == ((0, 0), video)
    assert not any(tmp_path.glob("**/.onnxruntime")), "ONNX Runtime has started its telemetry"

    (media,) = tmp_path.glob("**/orchestral/narrate/media")
    shutil.rmtree(media)
    assert narrate() == ((1, 1), video)

    settings.write_text(re.sub(r'"length_scale": [\d.]+', '"length_scale": 2', settings.read_text()))
    work, slower = narrate()
    assert work == (1, 1) and watch(slower).sound_seconds > watch(video).sound_seconds


def test_old_work_leaves_the_cache_folder_but_not_a_folder_that_was_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr("orchestral_hosts.cli._narrate._KEEP", timedelta(0))
    (document := tmp_path / "doc.md").write_text("Hi.")
    state = tmp_path / "narrate"

    def kept():
        return len(asyncio.run(finished_sentences(state))), any(state.glob("media/**/sha256-*"))

    narrate_command(document, state=state)
    assert kept() == (1, True)
    narrate_command(document)
    assert kept() == (0, False)
    assert_plays(watch((tmp_path / "doc.mp4").read_bytes()))


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "doc.md").write_text("Hello.")
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(NARRATE, cwd=tmp_path, stderr=theirs, env=ENVIRONMENT | {"TERM": "xterm"}) as command:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert command.returncode == 0
    assert re.search(rb"Joining.*95%", shown)


@pytest.mark.parametrize(
    ("document", "arguments", "cause"),
    [
        (None, [], "cannot read doc.md: No such file"),
        ("", [], "doc.md has nothing to read aloud"),
        ("# A\n\n![](<[/red]%0A%1b.png>)", [], "doc.md, line 3: the picture [/red] .png is missing"),
        ("# A", ["--voice", "nobody"], "there is no voice nobody"),
        ("# A", ["--font", "doc.md"], "the font cannot be read"),
        ("# A", ["--state", "doc.md"], "doc.md"),
        ("# A", ["-o", "doc.md"], "Use the name of a .mp4 file"),
        ("# A", ["-o", "absent/out.mp4"], "cannot write absent/out.mp4"),
    ],
)
def test_a_mistake_is_one_line_and_keeps_the_old_video(tmp_path, document, arguments, cause):
    (tmp_path / "out.mp4").write_bytes(b"the old video")
    if document is not None:
        (tmp_path / "doc.md").write_text(document)
    assert_one_line(run(*NARRATE, *arguments, cwd=tmp_path), cause)
    assert (tmp_path / "out.mp4").read_bytes() == b"the old video"


@pytest.mark.parametrize(("module", "extra"), [("typer", "cli"), ("av", "ffmpeg"), ("piper", "local")])
def test_a_missing_extra_is_one_line(tmp_path, module, extra):
    (tmp_path / "doc.md").write_text("# A")
    script = f"import sys; sys.modules[{module!r}] = None; from orchestral_hosts.cli import main; main()"
    assert_one_line(run(sys.executable, "-c", script, *NARRATE[1:], cwd=tmp_path), f"[{extra}] extra")


def test_a_voice_that_cannot_be_downloaded_is_one_line(tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

        do_HEAD = do_GET

    (tmp_path / "doc.md").write_text("# A")
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        places = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        result = run(*NARRATE, cwd=tmp_path, HF_HOME=str(tmp_path), NO_PROXY="127.0.0.1", **places)
        hub.shutdown()
    assert_one_line(result, "cannot download the voice en_US-ljspeech-medium", "403")


async def test_a_copy_that_breaks_off_leaves_the_old_video_and_no_draft(tmp_path):
    class Failing(InMemoryMediaStore):
        async def stream(self, asset_id):
            yield b"half"
            raise OSError(28, "No space left on device")

    (output := tmp_path / "out.mp4").write_bytes(b"the old video")
    with pytest.raises(ValueError, match="No space left"):
        await save_asset(Failing(), "any", output)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"the old video"]
