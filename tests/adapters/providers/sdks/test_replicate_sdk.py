import io

import httpx
import pytest
import replicate
from replicate.exceptions import ModelError, ReplicateError

from tests.adapters.mocks.media import LARGE_PNG, PNG
from tests.adapters.mocks.server import KEY, LoseReply
from tests.adapters.providers.sdks.compare import FAULTS, assert_same, attach_and_cancel
from tests.adapters.providers.vendors import run_one

pytestmark = pytest.mark.parametrize("name", ["replicate"])


@pytest.fixture
def sdk(mock):
    with httpx.HTTPTransport() as transport:
        client = replicate.Client(api_token=KEY, base_url=mock.origin, transport=transport)
        client.poll_interval = 0
        yield client


@pytest.mark.parametrize(
    ("model_id", "target"),
    [
        ("acme/draw", {"model": "acme/draw"}),
        ("acme/draw:abc123", {"version": "abc123"}),
        ("deployments/acme/draw", {"deployment": "acme/draw"}),
    ],
)
async def test_submit_and_poll(vendor, mock, sdk, model_id, target):
    prediction = sdk.predictions.create(**target, input={"prompt": "a fox", "aspect_ratio": "16:9", "steps": 4})
    prediction.wait()
    input = {"prompt": "a fox", "aspectRatio": "16:9", "steps": 4}
    _, images = await run_one(vendor.model(mock.url, model_id=model_id), input)
    assert_same(mock)
    assert [request.path for request in mock.seen("poll")] == ["/v1/predictions/job-1", "/v1/predictions/job-2"]
    assert (prediction.output, images) == (mock.output, [PNG])


async def test_attach_and_cancel_by_the_id_alone(vendor, mock, sdk):
    mock.running = True
    assert sdk.predictions.get("job-9").status == "processing"
    assert sdk.predictions.cancel("job-9").status == "canceled"
    await attach_and_cancel(vendor, mock)
    assert_same(mock, "cancel")
    assert len({request.path for request in mock.seen("poll")}) == 1


async def test_upload(vendor, mock, sdk):
    file = sdk.files.create(io.BytesIO(LARGE_PNG), filename="startFrame.png")
    mock.gives("out.mp4")
    await run_one(vendor.model(mock.url, "image-to-video"), {}, startFrame=[LARGE_PNG])
    assert_same(mock, "upload")
    assert mock.seen("order")[0].json["input"]["image"] == file.urls["get"]


def test_errors(mock, sdk):
    for reply in (getattr(mock, fault) for fault in FAULTS):
        mock.next("order", reply)
        with pytest.raises(ReplicateError) as caught:
            sdk.predictions.create(model="acme/draw", input={})
        assert (caught.value.status, caught.value.detail) == (reply.status, reply.body["detail"])
    mock.next("poll", mock.refused)
    with pytest.raises(ModelError, match="E005"):
        sdk.run("acme/draw", {}, wait=False)


async def test_list(vendor, mock, sdk):
    mock.page_size = 1
    mock.next("order", LoseReply(), LoseReply())
    for prompt in ("a hen", "a fox"):
        assert (await run_one(vendor.model(mock.url), {"prompt": prompt}))[1] == [PNG]
    first = sdk.predictions.list()
    pages = [first, sdk.predictions.list(first.next)]
    assert [(it.model, it.input["prompt"]) for page in pages for it in page.results] == [
        ("acme/draw", "a fox"),
        ("acme/draw", "a hen"),
    ]
