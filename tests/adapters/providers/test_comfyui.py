"""The ComfyUI adapter. The tests that take `url` run on a real server instead if `COMFYUI_TEST_URL` names one."""

import io
import json
import os
import socket
import uuid

import httpx
import pytest
from PIL import Image

from orchestral_adapters.comfyui import comfyui_model
from orchestral_core import DispatchContext, InputError, JobSpec, ProviderError
from orchestral_core.memory import InMemoryMediaStore
from orchestral_patterns.atomics import TextToImageInput
from tests.adapters.mocks.comfyui import ComfyUIMock
from tests.adapters.mocks.media import PNG, picture
from tests.adapters.mocks.server import Reply
from tests.adapters.providers.vendors import QUICKLY, ledger, progress_of, run_one, runtime_of, second_model, until

GO = {"prompt": "go"}
SPEC = JobSpec(pattern_id="text-to-image", input=GO)
SAVE = {"class_type": "SaveImage", "inputs": {"images": ["1", 0], "filename_prefix": "out"}, "_meta": {"title": "Save"}}
DRAW = {"1": {"class_type": "EmptyImage", "inputs": {"width": 8, "height": 8, "batch_size": 1, "color": 0}}, "2": SAVE}
COPY = {"1": {"class_type": "LoadImage", "inputs": {"image": "none.png"}}, "2": SAVE}
FIELDS = {"prompt": "Save.filename_prefix", "size": ("1.width", "1.height")}


@pytest.fixture
def mock():
    with ComfyUIMock() as server:
        yield server


@pytest.fixture
def url(mock):
    return os.environ.get("COMFYUI_TEST_URL", mock.url)


def drawer(url, workflow=DRAW, capability="text-to-image", **options):
    options = {"fields": FIELDS, "base_url": url, "poll_interval": 0.01, "retry": QUICKLY} | options
    return comfyui_model(workflow, capability, **options)


def size_of(data):
    return Image.open(io.BytesIO(data)).size


async def test_the_place_in_the_queue_is_reported(mock):
    mock.running, mock.queue["another"] = True, DRAW
    async with runtime_of(drawer(mock.url)) as runtime:
        job = await runtime.start_job(SPEC)
        await until(lambda: len(mock.seen("queue")) > 2)
        mock.running = False
        assert await progress_of(runtime, job) == [(0, "next in the queue")]


async def test_inputs_go_to_their_nodes_and_the_saved_picture_is_the_result(url, tmp_path):
    (tmp_path / "blank.json").write_text(json.dumps(DRAW), "utf-8-sig")
    job, (result,) = await run_one(drawer(url, tmp_path / "blank.json", output="Save"), GO | {"size": "24x16"})
    assert (size_of(result), job.output["model"], job.output["cost"]) == ((24, 16), "comfyui:blank", 0)


async def test_a_file_is_uploaded_and_a_node_that_fails_is_named(url):
    model = drawer(url, COPY, "image-to-image", fields={"prompt": None, "source": "1.image"})
    assert size_of((await run_one(model, GO, source=[picture(size=(5, 3))]))[1][0]) == (5, 3)
    job, _ = await run_one(model, GO, source=[PNG[:8] + b"no picture"])
    assert (job.error.code, "LoadImage (node 1) failed" in job.error.message) == ("PROVIDER_FAILED", True)


async def test_a_graph_that_the_server_rejects_names_the_node(url):
    job, _ = await run_one(drawer(url, defaults={"1.width": 0}), GO)
    assert "EmptyImage (node 1): Value 0 smaller than min of 1" in job.error.message


@pytest.mark.parametrize("was_sent", [False, True])
async def test_a_crash_on_either_side_of_the_submit_leaves_one_prompt(url, was_sent):
    id, orders = str(uuid.uuid4()), []

    async def note(request):
        orders.extend([request] * (request.method == "POST"))

    async with httpx.AsyncClient(event_hooks={"request": [note]}) as client:
        if was_sent:
            await client.post(f"{url}/prompt", json={"prompt": DRAW, "prompt_id": id})
        ctx = DispatchContext(media=InMemoryMediaStore(), checkpoint={"id": id, "accepted": False})
        result = await drawer(url, client=client).call(TextToImageInput(**GO), ctx)
    assert (len(result.output["assets"]), len(orders), ctx.request_id) == (1, 1, id)


async def test_a_prompt_that_a_restart_lost_is_reported(url):
    model = drawer(url)
    ctx = DispatchContext(media=InMemoryMediaStore(), checkpoint={"id": str(uuid.uuid4()), "accepted": True})
    with pytest.raises(ProviderError, match="restart"):
        await model.call(TextToImageInput(**GO), ctx)
    await model.aclose()


async def test_a_cancel_stops_only_its_own_prompt(mock):
    mock.running = True
    async with runtime_of(drawer(mock.url)) as runtime:
        first = await runtime.start_job(SPEC)
        await until(lambda: mock.queue)
        second = await runtime.start_job(JobSpec(pattern_id="text-to-image", input={"prompt": "next"}))
        await until(lambda: len(mock.queue) == 2)
        await runtime.cancel_job(second.id)
        await until(lambda: len(mock.queue) == 1)
        assert mock.seen("interrupt") == []
        await runtime.cancel_job(first.id)
        await until(lambda: not mock.queue)


async def test_a_server_that_is_down_or_refuses_leaves_the_call_to_the_next_model(mock):
    mock.always("order", Reply({"error": {"message": "no such node"}}, 400))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        models = drawer(f"http://127.0.0.1:{unheard.getsockname()[1]}", name="down"), drawer(mock.url, billed=True)
        async with runtime_of(*models, second_model("text-to-image", PNG)[0]) as runtime:
            job = await runtime.submit_job(SPEC)
            assert (job.output["model"], set((await ledger(runtime, job))[:-1])) == ("other:second", {("failed", 0)})


async def test_each_take_gets_a_new_seed_unless_one_is_given(mock):
    model = drawer(mock.url, fields=FIELDS | {"seed": "1.color"})
    for input in (GO, GO, GO | {"seed": 7}):
        await run_one(model, input)
    first, second, given = (request.json["prompt"]["1"]["inputs"]["color"] for request in mock.seen("order"))
    assert (first != second, given) == (True, 7)


@pytest.mark.parametrize(("input", "slots"), [({"seed": 1}, {}), ({}, {"reference": [PNG]})])
async def test_an_input_with_no_node_is_not_dropped(mock, input, slots):
    job, _ = await run_one(drawer(mock.url), GO | input, **slots)
    assert (job.error.details["reason"], mock.requests) == ("unsupported", [])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"workflow": {"nodes": [], "links": []}}, r"Export \(API\)"),
        ({"workflow": "absent.json"}, "cannot be read"),
        ({"fields": {"prompt": "9.text"}}, "9.text"),
        ({"output": "Show"}, "Show"),
    ],
)
def test_a_wrong_workflow_or_map_is_refused_when_the_model_is_made(options, said):
    with pytest.raises(InputError, match=said):
        drawer("http://127.0.0.1", **options)
