import subprocess
import sys
from pathlib import Path

import pytest

from tests.hosts.sample_app import bill
from tests.patterns.plan.plans import EXAMPLE


def test_jobs_are_listed_shown_cancelled_and_pruned(orchestral):
    done = orchestral("run", "story", "--json").json["id"]
    paused = orchestral("run", "logo", "--session", "ada", "--json").json["id"]

    rows = [line.split() for line in orchestral("jobs").out.splitlines()[1:]]
    assert [(row[0], row[3]) for row in rows] == [(paused, "paused"), (done, "done")]
    cursor = orchestral("jobs", "--limit", 1).out.split()[-1]
    for only in (["--cursor", cursor], ["--status", "done"], ["--pattern", "meta_story"]):
        assert [job["id"] for job in orchestral("jobs", *only, "--json").json["jobs"]] == [done]

    shown = orchestral("show", paused, "-o", "drafts")
    assert all(part in shown.out for part in ("draft-2", "acme:text-to-image", "$0.50", "Which fox?", f"{paused}:ask"))
    assert len(list(Path("drafts").iterdir())) == 2
    assert [step["path"] for step in orchestral("show", done, "--json").json["view"]["steps"]] == ["opening", "ending"]

    assert orchestral("prune", "--older-than", "1d", "--json").json == {"jobs": 0, "media": 0, "mediaDeferred": 0}
    assert "not an age" in orchestral("prune", "--older-than", "30").err
    assert orchestral("cancel", paused, "--reason", "no need", "--json").json["status"] == "cancelled"
    assert "no need" in orchestral("show", paused).out
    assert orchestral("prune", "--older-than", "0s", "--json").json["media"] == 2
    assert "JOB_NOT_FOUND" in orchestral("show", done).err


def test_patterns_explain_and_quote_call_no_model(orchestral):
    assert "meta_logo" in orchestral("patterns").out
    assert orchestral("patterns", "logo", "--json").json["inputSchema"]["properties"]["topic"]["default"] == "fox"
    assert "resolve: acme:text-to-image" in orchestral("explain", "text-to-image").out

    routes = orchestral("explain", EXAMPLE, "--json")
    assert routes.code == 1
    assert {each["capability"] for each in routes.json if not each["satisfiable"]} == {
        "image-to-video",
        "text-to-speech",
    }
    assert orchestral("quote", "text-to-image", "prompt=fox").out.endswith("Total: $0.25\n")
    assert orchestral("quote", EXAMPLE, "place=Oslo").code == 1
    assert bill() == []


def test_without_an_app_only_the_catalog_can_be_listed(orchestral, monkeypatch):
    monkeypatch.delenv("ORCHESTRAL_APP")
    assert "meta_storyboard" in orchestral("patterns").out
    assert "--fake" in orchestral("jobs").err


@pytest.mark.parametrize(("pattern", "lead"), [("logo", ""), ("story", ""), ("story", "refuse ")])
def test_users_text_stays_text(orchestral, pattern, lead):
    ran = orchestral("run", pattern, f"topic={lead}[/b]\x1b[2J\x9b31m\r\u202e")
    job = ran.err.split()[1].rstrip(":")
    for result in (ran, orchestral("show", job), orchestral("jobs"), orchestral("show", job, "--json")):
        assert "[/b]" in result.out + result.err
        assert not set(result.out + result.err) & set("\x1b\x9b\r\u202e")


def python(code, cwd):
    return subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True)


def test_help_loads_no_runtime_and_no_extra(tmp_path):
    heavy = {"orchestral_runtime", "orchestral_patterns", "orchestral_adapters", "mcp", "fastapi", "httpx", "av"}
    code = f"""
import atexit, sys
atexit.register(lambda: print("loaded:", {heavy} & sys.modules.keys()))
sys.argv[1:] = ["--help"]
from orchestral_hosts.cli import main
main()"""
    assert python(code, tmp_path).stdout.endswith("loaded: set()\n")


@pytest.mark.parametrize(("command", "module", "extra"), [("mcp", "mcp", "mcp"), ("serve", "fastapi", "web")])
def test_a_missing_extra_is_named_in_one_line(tmp_path, command, module, extra):
    code = f"import sys; sys.modules['{module}'] = None; sys.argv[1:] = ['{command}', '--fake', '--state', '.']"
    result = python(f"{code}; from orchestral_hosts.cli import main; main()", tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"[{extra}] extra" in result.stderr


def test_the_fakes_run_without_the_ffmpeg_extra(tmp_path):
    words = ["run", "text-to-video", "prompt=fox", "--fake", "--state", "."]
    code = f"import sys; sys.modules.update(av=None, PIL=None, imageio_ffmpeg=None); sys.argv[1:] = {words}"
    assert python(f"{code}; from orchestral_hosts.cli import main; main()", tmp_path).stdout.endswith(".mp4\n")
