"""The command as others get it: from a wheel, from a git URL, and by `scripts/demo` in a fresh clone."""

import os
import sys
from importlib.metadata import metadata

import pytest

from tests.hosts.cli.command import REPOSITORY, assert_one_line, run, share_of_tour_heard
from tests.patterns.recipes.video import assert_plays, watch

pytestmark = [pytest.mark.services, pytest.mark.timeout(1800)]


def succeed(*command, cwd, **environment):
    result = run(*command, cwd=cwd, **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_narrates_another_projects_readme(tmp_path, source):
    succeed(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, orchestral = [tmp_path / "env/bin/pip", "--quiet"], tmp_path / "env/bin/orchestral"
    url = f"git+file://localhost{REPOSITORY}"  # older versions of pip want a host
    if source == "wheel":
        succeed(*pip, "wheel", "--no-deps", REPOSITORY, cwd=tmp_path)
        url = next(tmp_path.glob("*.whl")).as_uri()
        succeed(*pip, "install", "--no-compile", url, cwd=tmp_path)
        assert_one_line(run(orchestral, "narrate", "README.md", cwd=tmp_path), "[cli] extra")
    succeed(*pip, "install", "--no-compile", f"orchestral-python[cli,local,ffmpeg] @ {url}", cwd=tmp_path)

    (tmp_path / "README.md").write_text(metadata("platformdirs").json["description"])
    succeed(orchestral, "narrate", "README.md", "-o", "out.mp4", "--state", "state", cwd=tmp_path)
    video = watch((tmp_path / "out.mp4").read_bytes())
    assert_plays(video)
    assert len(video.script) > 5 and not any("://" in text for text in video.script)


async def test_the_demo_runs_in_a_fresh_clone_and_leaves_it_clean(tmp_path):
    succeed("git", "clone", REPOSITORY, clone := tmp_path / "clone", cwd=tmp_path)
    script, python = clone / "scripts/demo", os.path.realpath(sys.executable)
    succeed(script, "--state", tmp_path / "state", cwd=tmp_path, ORCHESTRAL_VENV="", PYTHON=python)

    assert_plays(watch((clone / "demo.mp4").read_bytes()))
    assert await share_of_tour_heard(clone / "demo.mp4") >= 0.85
    assert succeed("git", "status", "--porcelain", cwd=clone) == ""
