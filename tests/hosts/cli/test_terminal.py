"""The command as a process of its own, with real signals and a real terminal."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.hosts.sample_app import ENVIRONMENT, bill

pytestmark = pytest.mark.usefixtures("orchestral")


@contextmanager
def started(*words, **streams):
    """A suite that was started in the background would hand down an ignored SIGINT."""
    code = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); import orchestral_hosts.cli as c; c.main()"
    environment = os.environ | ENVIRONMENT | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-c", code, *words], env=environment, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    def __init__(self, process, keyboard):
        self.process, self._keyboard, self.screen, self._read_to = process, keyboard, b"", 0

    def expect(self, text):
        while (at := self.screen.find(text.encode(), self._read_to)) < 0:
            try:
                self.screen += os.read(self._keyboard, 4096)
            except OSError:
                pytest.fail(f"it ended without {text!r}: {self.screen!r}")
        self._read_to = at + len(text)

    def type(self, prompt, keys):
        self.expect(prompt)
        os.write(self._keyboard, keys.encode())


@contextmanager
def terminal(*words):
    ours, theirs = pty.openpty()
    with started(*words, stdin=theirs, stdout=theirs, stderr=theirs) as process, open(ours, "rb"):
        os.close(theirs)
        yield Terminal(process, ours)


def test_questions_are_asked_until_the_answer_fits():
    with terminal("run", "interview") as person:
        person.type("(yes|no): ", "perhaps\n")
        person.expect("answer yes or no")
        person.type("(yes|no): ", "Y\n")
        person.type("(option): ", "1\n")
        person.type("Name [Ada]: ", "Zoë\n")
        person.type("Copies: ", "many\n")
        person.type("Copies: ", "3\n")
        for part in ('"sure": true', '"count": "1"', '"name": "Zoë"', '"copies": 3'):
            person.expect(part)
        assert person.process.wait() == 0


def test_an_answer_that_is_typed_twice_does_not_reach_the_next_question():
    with terminal("run", "approvals") as person:
        person.type("(yes|no): ", "yes\nyes\n")
        person.type("Film it?", "no\n")
        person.expect('"film": false')


@pytest.mark.parametrize(("leave", "code"), [("Ctrl-D", 3), ("Ctrl-C", 130)])
def test_a_question_can_be_left_for_later(orchestral, leave, code):
    with terminal("run", "logo") as person:
        person.expect("2. Option 2  output/option-2-")
        person.type("(option): ", "\x04" if leave == "Ctrl-D" else "")
        if leave == "Ctrl-C":
            person.process.send_signal(signal.SIGINT)
        person.expect("  orchestral ")
        assert person.process.wait() == code
    assert orchestral("answer", orchestral("jobs", "--json").json["jobs"][0]["id"], "1").code == 0
    assert len(bill()) == 2


def test_a_terminal_shows_the_work_in_flight():
    with terminal("run", "story", "topic=slow") as person:
        person.expect("50% Writing of slow")
        person.expect("ending")
        Path("go").touch()
        person.expect("Of slow")
        assert person.process.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_job_is_resumed_as_it_says_and_paid_once(orchestral, number):
    with started("run", "story", "topic=slow", stderr=subprocess.PIPE, text=True) as process:
        while "slow" not in bill():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        said = process.communicate()[1]
    assert process.returncode == 130 and "Traceback" not in said
    Path("go").touch()
    assert orchestral(*shlex.split(said.splitlines()[-1])[1:]).out == "Of slow\n"
    assert bill() == ["opening", "slow"]


@pytest.mark.parametrize(("signals", "paid"), [(1, ["opening", "fox"]), (2, ["opening"])])
def test_one_signal_waits_for_a_paid_call_and_a_second_cuts_it_off(orchestral, signals, paid):
    app = "--app", "tests.hosts.sample_app:with_direct_calls"
    with started("run", "story", *app, stderr=subprocess.PIPE, text=True) as process:
        while not bill():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        resume = shlex.split(next(line for line in process.stderr if "orchestral resume" in line))[1:]
        time.sleep(0.3)
        assert process.poll() is None
        process.terminate() if signals == 2 else Path("go").touch()
        assert (process.wait(), bill()) == (130, ["opening"])
    Path("go").touch()
    assert ("CALL_OUTCOME_UNKNOWN" in orchestral(*resume).err, bill()) == (signals == 2, paid)


def test_serve_says_where_the_page_is():
    with started("serve", "--port", "0", stderr=subprocess.PIPE, text=True) as process:
        url = process.stderr.readline().split()[-1]
        assert "meta_logo" in httpx.get(f"{url}patterns", trust_env=False, timeout=60).text
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
