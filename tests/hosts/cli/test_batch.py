"""`orchestral batch`. What a batch pays for is tested in tests/hosts/batch."""

import json
import shlex
import shutil
import signal
import subprocess
import sys
import wave
from pathlib import Path

import pytest

from orchestral_adapters.fake import fake_model
from tests.hosts import sample_app
from tests.hosts.cli.command import ORCHESTRAL, REPOSITORY, run
from tests.hosts.cli.test_terminal import terminal
from tests.hosts.sample_app import bill

WORDS = ["rows.csv", "--key", "id", "-o", "out"]
WRITE = ["batch", "text-generation", *WORDS, "prompt={Name}"]


@pytest.fixture
def sheet(orchestral):
    Path("rows.csv").write_text("id,Name\n1,fox\n2,lost\n")


def test_without_a_terminal_it_shows_the_price_and_needs_yes(orchestral, sheet):
    result = orchestral(*WRITE, "--budget", "0.25")
    assert result.code == 1 and not bill() and not Path("out").exists()
    assert all(part in result.err for part in ("2 to run", "Price: $0.50", "--budget 0.50", "add --yes"))


def test_it_says_how_to_repeat_an_uncertain_call(orchestral, sheet):
    result = orchestral(*WRITE, "--yes")
    assert (result.code, result.out) == (1, "out/results.csv\n")
    assert result.hint[:2] == ["review", "out"]
    assert "row 3: 2: a call may have been billed" in result.err and "\n  --redo=2\n" in result.err

    rows = orchestral(*WRITE, "--yes", "--json").json["rows"]
    assert [(row["key"], row["status"], row["jobId"] is None) for row in rows] == [
        ("1", "done", False),
        ("2", "error", False),
    ]
    assert sorted(bill()) == ["fox", "lost"]
    orchestral(*WRITE, "--yes", "--redo=2")
    assert bill()[2:] == ["lost"]


def test_faults_are_listed_by_row(orchestral):
    Path("rows.csv").write_text("id,Name\n1,fox\n1,owl\n,hare\n,wolf\n")
    result = orchestral(*WRITE, "--yes")
    assert result.code == 1 and not bill()
    assert [line.split(": ")[1] for line in result.err.splitlines()[:2]] == ["row 3", "rows 4-5"]
    assert len(orchestral(*WRITE, "--json").json["error"]["details"]["faults"]) == 3


def test_a_terminal_is_asked_to_start_and_for_each_pick(orchestral, sheet):
    words = ["batch", "logo", *WORDS, "topic={Name} logo"]
    with terminal(*words) as screen:
        screen.type("(yes|no): ", "y\n")
        screen.type("(option): ", "2\n")
        screen.type("(option): ", "\x04")
        screen.expect("1 done, 0 failed, 1 waiting")
        assert screen.process.wait() == 3

    command = orchestral(*words, "--yes").err.partition("\n  orchestral ")[2].partition("\n")[0]
    assert orchestral(*("1" if word == "OPTION" else word for word in shlex.split(command))).code == 0
    assert orchestral(*words, "--yes").code == 0
    assert sorted(path.name for path in Path("out/files").iterdir()) == ["1.png", "2.png"]


@pytest.mark.services
def test_ctrl_c_loses_nothing(orchestral):
    Path("rows.csv").write_text("id,Name\n1,slow\n2,fox\n")
    with terminal(*WRITE, "--yes") as screen:
        screen.expect("1 of 2 rows, $0.25")
        screen.process.send_signal(signal.SIGINT)
        screen.expect("Run the same command to continue")
        assert screen.process.wait() == 130
    assert "1,slow,waiting" in Path("out/results.csv").read_text()

    Path("go").touch()
    assert orchestral(*WRITE, "--yes").code == 0 and sorted(bill()) == ["fox", "slow"]


@pytest.mark.services
def test_the_manuals_commands_turn_a_sheet_into_speech(tmp_path):
    for block in (REPOSITORY / "docs/batches.md").read_text().split("```sh\n")[1:]:
        script = block.split("\n```")[0]
        result = run("sh", "-ec", f"PATH={shlex.quote(str(ORCHESTRAL.parent))}:$PATH\n{script} --yes", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    assert (tmp_path / "pictures/files/002.png").read_bytes().startswith(b"\x89PNG")
    for key in ("001", "002"):
        with wave.open(str(tmp_path / f"voices/files/{key}.wav")) as sound:
            assert sound.getnframes() > sound.getframerate() / 2 and any(sound.readframes(20_000))


@pytest.mark.services
def test_a_batch_that_is_killed_pays_for_each_row_once():
    command = [sys.executable, REPOSITORY / "benchmarks/batch.py", "kills", "--rows", "100"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_review_refuses_a_store_other_than_the_batchs(orchestral, sheet, tmp_path):
    orchestral(*WRITE, "--yes")
    result = orchestral("review", "out", "--fake", "--state", str(tmp_path / "other"), "--port", "70000")
    assert result.code == 1 and "BATCH_STORE_MISMATCH" in result.err
    assert "PORT_UNAVAILABLE" in orchestral("review", "out", "--port", "70000").err


def real_runtime():
    return sample_app.runtime(models=[fake_model("text-generation", id="acme:write", cost=0.25, fake=False)])


REAL = ["--yes", "--app", f"{__name__}:real_runtime"]


def test_a_rehearsal_leaves_a_real_batch_alone(orchestral, sheet):
    orchestral(*WRITE, *REAL, "--budget", "0.25", "--concurrency", "1")
    paid = Path("out/files/1.txt").read_text()
    result = orchestral(*WRITE, "--yes", "--fake", "--state", "fakes", "--budget", "100", "--redo", "1")
    assert (result.code, result.out) == (0, "out/rehearsal/results.csv\n")

    plan = orchestral(*WRITE, *REAL, "--json").json["plan"]
    assert (plan["pending"], plan["budget"], Path("out/files/1.txt").read_text()) == (["2"], 0.25, paid)


def test_a_lost_store_needs_new_store(orchestral, sheet):
    orchestral(*WRITE, *REAL)
    shutil.rmtree("state")
    assert "BATCH_STORE_MISMATCH" in orchestral(*WRITE, *REAL).err
    assert "2 finished, 0 to run" in orchestral(*WRITE, *REAL, "--new-store").err
    assert orchestral(*WRITE, *REAL).code == 0


def test_rows_from_an_earlier_plan_are_reported_and_redone_on_request(orchestral):
    def run_plan(topics, ending, *options):
        steps = [{"id": "write", "pattern": "text-generation", "input": {"prompt": "$input.topic", "system": ending}}]
        plan = {"parameters": {"topic": {}}, "steps": steps, "output": {"values": {"text": "$write.text"}}}
        Path("plan.json").write_text(json.dumps(plan))
        Path("rows.csv").write_text("id,topic\n" + "".join(f"{topic},{topic}\n" for topic in topics))
        return orchestral("batch", "plan.json", *WORDS, "--yes", *options).err

    assert "earlier version" not in run_plan(["fox", "owl"], "Be brief.")
    warning = run_plan(["fox", "owl", "hare"], "Be kind.")
    assert "2 rows came from an earlier version" in warning and "--redo-outdated" in warning and bill()[2:] == ["hare"]
    for _ in range(2):
        assert "earlier version" not in run_plan(["fox", "owl", "hare"], "Be kind.", "--redo-outdated")
        assert sorted(bill()[3:]) == ["fox", "owl"]
