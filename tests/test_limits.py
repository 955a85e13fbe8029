"""Each row of docs/limits.md has the code's figure, and a clear refusal under caps on memory and CPU time."""

import json
import re
import subprocess
import sys

import pytest

from tests.limit_cases import CASES
from tests.pages import ROOT

UNITS = {"": 1, "s": 1, "MiB": 2**20, "GiB": 2**30}
LINES = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8").splitlines()
CELLS = [[cell.strip() for cell in line.split("|")[2:-1]] for line in LINES if line.startswith("| ")][1:]
ROWS = {name: (default, past_it) for name, default, _, past_it in CELLS}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """Runs a case in a process of its own. They are forked from one parent, so that the imports are paid for once."""
    command = [sys.executable, "-m", "tests.limit_cases", tmp_path_factory.mktemp("limits")]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:

        def run(name):
            print(name, file=parent.stdin, flush=True)
            return json.loads(parent.stdout.readline())

        yield run


def test_the_table_has_the_figures_of_the_code():
    def figure(default):
        number, _, unit = default.partition(" ")
        return int(number.replace(",", "")) * UNITS[unit]

    assert {name: figure(default) for name, (default, _) in ROWS.items()} == {
        name: case.default for name, case in CASES.items()
    }


@pytest.mark.parametrize("name", CASES)
def test_past_a_limit_the_refusal_is_quick_and_names_it(name, capped):
    outcome = capped(name)

    assert "crash" not in outcome, outcome["crash"]
    assert sorted({code for code, _ in outcome["refusals"]}) == sorted(re.findall(r"`(\w+)`", ROWS[name][1]))
    limit = CASES[name].in_force
    for _, message in outcome["refusals"]:
        assert re.search(rf"(?<![\d,.])({limit}|{limit:,}|{limit / 2**20:g} Mi?B)(?![\d,]\d)", message), message
        assert len(message) < 1000
