import json
import shlex
import sys
from dataclasses import dataclass

import pytest

from orchestral_hosts.cli import main


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def hint(self):
        """The words of the last command that it suggests."""
        return shlex.split(self.err.rpartition("\n  orchestral ")[2].partition("\n")[0])


@pytest.fixture
def orchestral(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder, with no terminal. The app is `tests.hosts.sample_app`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRAL_APP", "tests.hosts.sample_app:runtime")
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["orchestral", *map(str, words)])
        with pytest.raises(SystemExit) as exit:
            main()
        return Result(exit.value.code, *capsys.readouterr())

    return run
