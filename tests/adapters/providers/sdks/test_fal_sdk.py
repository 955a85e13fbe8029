import fal_client
import pytest

from tests.adapters.mocks.media import LARGE_PNG, PNG
from tests.adapters.mocks.server import KEY
from tests.adapters.providers.sdks.compare import assert_same, attach_and_cancel
from tests.adapters.providers.vendors import run_one

pytestmark = pytest.mark.parametrize("name", ["fal"])


@pytest.fixture
def sdk(mock, monkeypatch):
    for constant in ("QUEUE_URL_FORMAT", "RUN_URL_FORMAT"):
        monkeypatch.setattr(fal_client.client, constant, f"{mock.origin}/")
    for constant in ("REST_URL", "CDN_URL"):
        monkeypatch.setattr(fal_client.client, constant, mock.origin)
    client = fal_client.SyncClient(key=KEY)
    yield client
    client._client.close()


async def test_submit_poll_and_result(vendor, mock, sdk):
    arguments = {"prompt": "a fox", "num_images": 1, "image_size": {"width": 640, "height": 480}, "steps": 4}
    assert sdk.submit(vendor.model_id, arguments).get() == mock.output
    _, images = await run_one(vendor.model(mock.url), {"prompt": "a fox", "n": 1, "size": "640x480", "steps": 4})
    assert_same(mock)
    for theirs, ours in (mock.seen("poll"), mock.seen("result")):
        assert (ours.method, ours.path) == (theirs.method, theirs.path.replace("job-1", "job-2"))
    assert images == [PNG]


async def test_attach_and_cancel_by_the_id_alone(vendor, mock, sdk):
    mock.running = True
    handle = sdk.get_handle(vendor.model_id, "job-9")
    assert isinstance(handle.status(), fal_client.InProgress)
    handle.cancel()
    await attach_and_cancel(vendor, mock)
    assert_same(mock, "cancel")
    assert len({request.path for request in mock.seen("poll")}) == 1


async def test_upload(vendor, mock, sdk):
    url = sdk.upload(LARGE_PNG, "image/png", "startFrame.png", repository="fal", fallback_repository=[])
    mock.gives("out.mp4")
    await run_one(vendor.model(mock.url, "image-to-video"), {}, startFrame=[LARGE_PNG])
    # The Python SDK still names `gcs` here, which the service is reported to refuse. This is the JavaScript client's.
    assert mock.seen("upload")[1].query == {"storage_type": "fal-cdn-v3"}
    mock.seen("upload")[0].query = mock.seen("upload")[1].query
    assert_same(mock, "upload")
    assert_same(mock, "put")
    assert (mock.seen("order")[0].json, mock.seen("put")[1].body) == ({"image_url": url}, LARGE_PNG)


def test_errors(vendor, mock, sdk):
    for reply in (mock.refused, mock.failed, mock.invalid_input):
        mock.next("result", reply)
        with pytest.raises(fal_client.client.FalClientHTTPError) as caught:
            sdk.submit(vendor.model_id, {}).get()
        assert (caught.value.status_code, caught.value.message) == (reply.status, reply.body["detail"])
