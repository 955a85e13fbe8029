"""`orchestral.toml`, through the command line and `load_runtime`."""

import json
import os
import re
import shlex
import threading
import wave
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestral_core import InputError, Rate
from orchestral_hosts.config import load_runtime
from orchestral_patterns import TextToAudioInput
from tests.pages import ROOT

FAKE = '[models]\ntext-to-image = "fake:draw"\n[prices]\nfake = 2\n[limits]\nbudget = 1\n'
VENDOR_KEYS = ["OPENAI_API_KEY", "GEMINI_API_KEY", "ELEVENLABS_API_KEY", "FAL_KEY", "REPLICATE_API_TOKEN"]
DRAW = ["run", "text-to-image", "prompt=a fox"]


@pytest.fixture(autouse=True)
def only_the_file(orchestral, monkeypatch):
    for name in [name for name in os.environ if name.startswith("ORCHESTRAL_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def keys(monkeypatch):
    for name in VENDOR_KEYS:
        monkeypatch.setenv(name, "vendor-secret")


@pytest.fixture
def server():
    """Refuses every request, and keeps its headers."""
    seen = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(str(self.headers))
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_error(401)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refuser) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{http.server_port}", seen=seen)
        http.shutdown()


def write(text, path="orchestral.toml"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


@pytest.mark.services
def test_a_new_file_speaks_with_the_local_voice(orchestral):
    spoken = orchestral(*shlex.split(orchestral("init").out.rpartition("orchestral ")[2]))
    assert spoken.code == 0, spoken.err
    with wave.open(spoken.out.splitlines()[-1]) as sound:
        assert sound.getnframes() / sound.getframerate() > 0.4


def test_init_never_replaces_a_file(orchestral):
    assert "orchestral init" in orchestral("jobs").err
    write("# mine")
    assert "CONFIG_EXISTS" in orchestral("init").err
    assert Path("orchestral.toml").read_text() == "# mine"


def test_the_commented_lines_of_a_new_file_and_the_manuals_files_load(orchestral, keys):
    orchestral("init")
    write(re.sub(r"(?m)^# (\S+ = )", r"\1", Path("orchestral.toml").read_text()))
    assert load_runtime().policy.rate_limits == {"gemini": Rate(10, 60)}
    write("".join(re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/configuration.md").read_text("utf-8"))))
    assert orchestral("quote", "text-to-speech", f"text={'a' * 500}").out.count("$0.10")
    assert "replicate:black-forest-labs/flux-dev" in orchestral("explain", "text-to-image").out


def test_the_environment_overrides_the_file_and_options_override_both(orchestral, monkeypatch):
    write(FAKE)
    assert "BUDGET_EXCEEDED" in orchestral(*DRAW).err
    monkeypatch.setenv("ORCHESTRAL_LIMITS_BUDGET", "3")
    assert "BUDGET_EXCEEDED" in orchestral("--set", "limits.budget=1.5", *DRAW).err
    assert orchestral(*DRAW, "--json").json["spend"]["total"] == 2
    assert "BUDGET_EXCEEDED" in orchestral(*DRAW, "--fresh", "--set", "prices.fake:draw=4").err
    assert orchestral(*DRAW, "--fresh", "--set", "prices.fake=4", "--budget", "4").code == 0


def test_a_spend_limit_holds_across_commands(orchestral):
    write(f"{FAKE}[[limits.spend]]\namount = 3")
    assert orchestral(*DRAW, "--budget", "9").code == 0
    assert "SPEND_LIMIT_EXCEEDED" in orchestral(*DRAW, "--budget", "9", "--fresh").err


def test_a_file_elsewhere_keeps_its_jobs_beside_it_and_the_hint_finds_them(orchestral, monkeypatch):
    write(f"\ufeff{FAKE}", "studio/o.toml")
    stopped = orchestral(*DRAW, "--config", "studio/o.toml")
    assert stopped.hint[-2:] == ["--config", "studio/o.toml"]
    assert orchestral("resume", stopped.hint[1], "--budget", "2", *stopped.hint[-2:]).code == 0
    assert Path("studio/.orchestral/jobs.db").exists()
    monkeypatch.setenv("ORCHESTRAL_CONFIG", "studio/o.toml")
    assert "done" in orchestral("jobs").out
    assert "done" not in orchestral("jobs", "--state", "other").out


def test_a_plan_is_checked_against_the_files_patterns_without_its_keys(orchestral, monkeypatch):
    monkeypatch.delenv("FAL_KEY", raising=False)
    write('models.upscale-image = "fal:acme/big"')
    write(json.dumps({"steps": [{"id": "big", "pattern": "upscale-imag", "input": {}}], "output": {}}), "plan.json")
    assert "upscale-image" in orchestral("plan", "check", "plan.json").out
    assert re.search("models.upscale-image in orchestral.toml: .*FAL_KEY.*API_KEY_MISSING", orchestral("patterns").err)
    assert orchestral("jobs").code == 0


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[limits]\nbudjet = 1", "limits.budjet in orchestral.toml is unknown. Did you mean budget?"),
        ("[Model]", "Did you mean models?"),
        ("budget = 1", "It belongs under [limits]."),
        ("[stores]\npackages = []", "above the first table"),
        ('models.text_to_image = "fake:a"', "Did you mean text-to-image?"),
        ('models.text-to-image = "fal-ai/flux/dev"', "models.text-to-image in orchestral.toml: write it as"),
        ('models.text-to-image = ["fake:a", "opnai:b"]', "[1] in orchestral.toml: there is no provider opnai. Did"),
        ('models.text-to-speech = { model = "openai:a", voise = "b" }', "text-to-speech.voise in orchestral.toml"),
        ('models.text-to-image = { model = "fal:a/b", api_key = "hunter2" }', "only from the environment"),
        ('models.text-to-image = { model = "fal:a/b", speed = 2 }', "fal does not take speed"),
        ('models.text-to-image = "piper:a"', "serves only text-to-speech"),
        ('models.text-to-image = "fake:draw"\nprices."fake:drw" = 1', "Did you mean fake:draw?"),
        ('models.text-to-image = "fake:a"\nlimits.concurrency.fak = 1', "Did you mean fake?"),
        ('prices.fal = "$1"', "prices.fal in orchestral.toml: it should be a valid number"),
        ("prices.fal = { per_second = 1, estimate = 1 }", "set one of"),
        ("limits.budget = nan", "limits.budget in orchestral.toml"),
        ('limits.spend = [{ amount = 1, per = "user" }]', "limits.spend[0] in orchestral.toml"),
        ("limits = 5", "it should be a table"),
        ('stores.jobs = "postgres"', "ORCHESTRAL_POSTGRES_URL"),
        ('stores.jobs = "postgresql://me:hunter2@db/x"', "'sqlite' or 'postgres'"),
        ('packages = ["orchestral-recipe"]', "Did you mean orchestral-recipes?"),
        ("[prices]\nfal:a/b = 1", "line 2"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
    ],
)
def test_a_mistake_is_reported_with_its_key(text, said):
    write(text)
    with pytest.raises(InputError) as raised:
        load_runtime()
    assert said in raised.value.message and "hunter2" not in raised.value.message


def test_a_mistake_in_an_override_names_the_override(orchestral, monkeypatch):
    write(FAKE)
    assert "limits.budjet in the overrides" in orchestral("jobs", "--set", "limits.budjet=1").err
    monkeypatch.setenv("ORCHESTRAL_LIMITS_BUDGET", "much")
    assert "limits.budget in ORCHESTRAL_LIMITS_BUDGET" in orchestral("jobs").err
    monkeypatch.setenv("ORCHESTRAL_LIMITS_BUDJET", "1")
    assert "Did you mean ORCHESTRAL_LIMITS_BUDGET?" in orchestral("jobs").err


@pytest.mark.parametrize("provider", ["openai", "gemini", "elevenlabs", "fal", "replicate", "other"])
def test_a_server_that_only_the_file_names_gets_no_key(orchestral, keys, server, provider):
    voice = ', voice = "v"' if provider == "elevenlabs" else ""
    write(f'models.text-to-speech = {{ model = "{provider}:a/b", base_url = "{server.url}"{voice} }}')
    assert orchestral("run", "text-to-speech", "text=Hello").code == 1
    assert server.seen and "vendor-secret" not in "".join(server.seen)


def test_a_providers_own_key_goes_only_to_the_server_named_with_it(orchestral, keys, server, monkeypatch):
    write(f'models.text-to-image = {{ model = "my-gate:a", base_url = "{server.url}" }}')
    monkeypatch.setenv("ORCHESTRAL_PROVIDER_MY_GATE_API_KEY", "gate-secret")
    assert "ORCHESTRAL_PROVIDER_MY_GATE_BASE_URL" in orchestral(*DRAW).err and not server.seen
    monkeypatch.setenv("ORCHESTRAL_PROVIDER_MY_GATE_BASE_URL", server.url)
    orchestral(*DRAW)
    assert "Bearer gate-secret" in server.seen[0]


async def test_prices_by_length_and_by_tokens():
    write(
        "[prices]\nfal = { per_second = 0.5 }\n"
        "openai = { per_million_input_tokens = 1, per_million_output_tokens = 4, estimate = 0.01 }"
    )
    policy = load_runtime().policy
    assert await policy.price_of("fal:a", TextToAudioInput(prompt="rain", duration_seconds=6, n=2)) == 6
    assert await policy.price_of("openai:a", None) == 0.01
    assert await policy.cost_of("openai:a", None, {"inputTokens": 10**6, "outputTokens": 500_000}, 0.01) == 3


def test_the_stores_and_the_engine_of_a_fleet(monkeypatch):
    monkeypatch.setenv("ORCHESTRAL_POSTGRES_URL", "postgresql:///studio")
    write('[stores]\njobs = "postgres"\nmedia = "s3://films/takes"\n[temporal]\naddress = "localhost:1"\nqueue = "q"')
    runtime = load_runtime()  # nothing connects until it is opened
    assert type(runtime.store).__name__ == "PostgresJobStore"
    assert runtime.media.location.startswith("s3://films/takes/")
    assert runtime.engine.queue == "q"
