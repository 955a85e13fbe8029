"""What the command line says of an order before it is paid for."""

import sys
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from orchestral_adapters.fal import fal_model
from orchestral_core import meta
from orchestral_patterns import atomic_patterns
from orchestral_runtime import InlineRuntime
from tests.adapters.mocks.media import PNG
from tests.adapters.mocks.queues import FalMock
from tests.adapters.mocks.server import KEY


class Shot(BaseModel):
    prompt: str


class Film(BaseModel):
    shots: list[Shot] = []
    tags: dict[str, str] = {}


@meta("meta_film")
async def film(input: Film, ctx) -> dict:
    return {}


@pytest.fixture
def fal(orchestral, monkeypatch):
    with FalMock() as mock:
        fields = {"start_image_url": {"type": "string"}, "duration": {"type": "string", "enum": ["6s"]}}
        mock.schema = {"properties": fields}
        model = fal_model("acme/film", "image-to-video", api_key=KEY, base_url=mock.url)
        app = SimpleNamespace(runtime=lambda: InlineRuntime(models=[model], patterns=[*atomic_patterns(), film]))
        monkeypatch.setitem(sys.modules, "film_app", app)
        monkeypatch.setenv("ORCHESTRAL_APP", "film_app:runtime")
        yield mock


def test_explain_shows_the_order_or_why_there_is_none(orchestral, fal, tmp_path):
    (tmp_path / "fox.png").write_bytes(PNG)
    words = "explain", "image-to-video", "startFrame=fox.png"
    (route,) = orchestral(*words, "durationSeconds:=6", "--json").json
    order = {"start_image_url": "https://files.invalid/startFrame/1", "duration": "6s"}
    assert route["orders"] == [{"model": "fal:acme/film", "order": order}]
    assert '"duration": "6s"' in orchestral(*words, "durationSeconds:=6").out
    refused = orchestral(*words, "durationSeconds:=7")
    assert (refused.code, "cannot take durationSeconds=7" in refused.out, fal.sent) == (1, True, [])


@pytest.mark.parametrize(
    ("input", "said"),
    [('{"shot": []}', "Did you mean shots?"), ('{"shots": [{"prompt": "a", "promt": "b"}]}', "'shots.promt'")],
)
def test_an_unknown_key_in_the_whole_input_is_refused(orchestral, fal, input, said):
    refused = orchestral("run", "film", "--input", input)
    assert (refused.code, said in refused.err) == (1, True)
    assert orchestral("run", "film", "--input", '{"tags": {"any": "key"}}', "extra:=1").code == 0
