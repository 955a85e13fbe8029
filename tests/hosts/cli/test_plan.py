import hashlib
import json
import subprocess
import sys
from typing import Any

import pytest
from pydantic import BaseModel
from typer.testing import CliRunner

from orchestral_core import ExecutionContext, meta
from orchestral_hosts.cli._plan import app
from orchestral_runtime import InlineRuntime
from tests.patterns.plan.plans import EXAMPLE, ROOT, plan, step


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


class Item(BaseModel):
    color: str = "white"


class Order(BaseModel):
    line_items: list[Item]


def with_orders():
    @meta("meta_order")
    async def order(input: Order, ctx: ExecutionContext) -> Any:
        """Take a list of objects."""

    return InlineRuntime(patterns=[order])


@pytest.fixture
def broken(tmp_path):
    path = tmp_path / "broken.yaml"
    path.write_text(EXAMPLE.read_text(encoding="utf-8").replace("$scene.text", "$scene.txt"), encoding="utf-8")
    return path


def test_the_compiled_plan_is_a_plan_file_whose_hash_is_the_version(tmp_path):
    compiled = tmp_path / "compiled.json"
    compiled.write_bytes(run("compile", EXAMPLE).stdout_bytes)
    for path in (EXAMPLE, compiled):
        result = run("check", path)
        assert result.exit_code == 0
        assert hashlib.sha256(compiled.read_bytes()).hexdigest() in result.stdout


def test_check_fails_with_the_place_of_each_error(broken):
    result = run("check", broken)
    assert result.exit_code == 1
    assert f"{broken}:29:15: error PLAN_REF_PATH_UNKNOWN" in result.stdout
    (found,) = json.loads(run("check", "--json", broken).stdout)["diagnostics"]
    assert (found["severity"], found["line"], found["column"], found["hint"]) == (
        "error",
        29,
        15,
        "Did you mean 'text'?",
    )


def test_a_misspelled_key_is_found_at_any_depth(tmp_path):
    steps = [{"id": "a", "pattern": "meta_order", "input": {"line_items": [{"color": "red"}, {"colr": "blue"}]}}]
    (path := tmp_path / "plan.json").write_text(json.dumps(plan(*steps, text="$a.text")))
    (found,) = json.loads(run("check", "--json", path, "--app", f"{__name__}:with_orders").stdout)["diagnostics"]
    assert (found["severity"], found["path"][3:]) == ("error", ["line_items", 1, "colr"])


@pytest.mark.parametrize("command", ["compile", "graph"])
def test_a_broken_plan_gives_no_output(command, broken):
    result = run(command, broken)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Did you mean 'text'?" in result.stderr


def test_graph_and_schema_print_their_formats():
    assert run("graph", EXAMPLE).stdout.startswith("flowchart LR\n")
    assert run("schema").stdout == (ROOT / "schemas" / "plan.schema.json").read_text(encoding="utf-8")


def test_app_names_the_patterns_to_check_against(tmp_path):
    (tmp_path / "sample_app.py").write_text(
        "from dataclasses import replace\n"
        "from orchestral_core import PatternRegistry\n"
        "from orchestral_patterns import create_text_to_image_pattern\n"
        "registry = PatternRegistry()\n"
        "registry.register(replace(create_text_to_image_pattern(), id='acme__draw'))\n"
    )
    path = tmp_path / "own.json"
    path.write_text(json.dumps(plan(step("a", "acme__draw", prompt="x"), assets=["$a.assets[0]"])))
    assert "PLAN_PATTERN_NOT_FOUND" in run("check", path).stdout

    def orchestral(host):
        command = [sys.executable, "-P", "-c", "from orchestral_hosts.cli import main; main()", "plan", "check"]
        return subprocess.run([*command, path, "--app", host], cwd=tmp_path, capture_output=True, text=True)

    assert orchestral("sample_app:registry").returncode == 0
    assert "APP_INVALID" in orchestral("sample_app:absent").stderr
