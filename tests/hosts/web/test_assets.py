import math

from orchestral_adapters.fake import fake_models
from orchestral_runtime import DirectoryMediaStore
from tests.hosts.web.helpers import PNG, app_for, client_for, draw, edit, in_slot, ok, refusal, runtime_with, settled

FORM = {"content-type": "multipart/form-data; boundary=cut"}
PART = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'


async def test_an_upload_is_typed_from_its_bytes_however_it_is_sent(ada):
    async def byte_by_byte():
        for byte in PART + PNG + b"\r\n--cut--\r\n":
            yield bytes([byte])

    raw = ok(await ada.post("/assets", content=PNG, headers={"content-type": "text/html"}))
    assert (raw["mime"], raw["modality"], raw["size"], raw["handle"]) == ("image/png", "image", 100, "image_1")
    assert ok(await ada.post("/assets", files={"file": ("../x.html", PNG, "text/html")})) == raw
    assert ok(await ada.post("/assets", content=byte_by_byte(), headers=FORM)) == raw


async def test_bad_uploads_are_refused_and_leave_nothing(tmp_path):
    async def endless(start=b""):
        yield start
        while True:
            yield PNG

    async def never_read():
        raise AssertionError("the body was read")
        yield

    async with runtime_with(media=DirectoryMediaStore(tmp_path)) as runtime:
        ada = client_for(app_for(runtime, max_upload_bytes=1000), "ada")
        for request, status in [
            ({"content": never_read(), "headers": {"content-length": "1001"}}, 413),
            ({"content": endless()}, 413),
            ({"content": endless(PART), "headers": FORM}, 413),
            ({"content": b""}, 400),
            ({"content": PART + PNG, "headers": FORM}, 400),
            ({"content": PNG, "headers": FORM}, 400),
            ({"content": PNG, "headers": {"content-type": "multipart/form-data"}}, 400),
            ({"files": {"a": PNG, "b": PNG}}, 400),
        ]:
            code = "MEDIA_TOO_LARGE" if status == 413 else "UPLOAD_INVALID"
            assert refusal(await ada.post("/assets", **request)) == (status, code)
        assert [id async for id in runtime.media.ids(put_before=math.inf)] == []
        assert ok(await ada.post("/assets", content=PNG * 10))["size"] == 1000


async def test_ranges_and_validators(ada):
    path = "/assets/" + ok(await ada.post("/assets", content=PNG))["assetId"]
    for wanted, (start, end) in {
        "0-0": (0, 1),
        "10-": (10, 100),
        "-5": (95, 100),
        "90-999": (90, 100),
        "-999": (0, 100),
    }.items():
        response = await ada.get(path, headers={"range": f"bytes={wanted}"})
        assert (response.status_code, response.content) == (206, PNG[start:end])
        assert response.headers["content-range"] == f"bytes {start}-{end - 1}/100"
    for wanted in ("100-", "-0"):
        response = await ada.get(path, headers={"range": f"bytes={wanted}"})
        assert (response.status_code, response.headers["content-range"]) == (416, "bytes */100")
    for headers in [
        *({"range": r} for r in ("bytes=5-1", "bytes=0-1,4-5", "bytes=-", "x")),
        {"range": "bytes=0-1", "if-range": '"old"'},
    ]:
        response = await ada.get(path, headers=headers)
        assert (response.status_code, response.content) == (200, PNG)
    head = await ada.head(path)
    assert (head.headers["content-length"], head.headers["content-type"]) == ("100", "image/png")
    assert (await ada.get(path, headers={"if-none-match": head.headers["etag"]})).status_code == 304


async def test_markup_is_never_served_as_a_page(ada):
    for content in (b"<!doctype html><script>1</script>", b"<svg><script>1</script></svg>", b"%PDF-1.7"):
        asset = ok(await ada.post("/assets", content=content, headers={"content-type": "text/html"}))
        headers = (await ada.get(f"/assets/{asset['assetId']}")).headers
        assert "html" not in headers["content-type"]
        assert headers["content-disposition"].startswith("attachment")
        assert headers["content-security-policy"].startswith("sandbox")
        assert headers["x-content-type-options"] == "nosniff"


async def test_slots_take_ids_handles_and_earlier_results():
    models = fake_models()
    async with runtime_with(models=models) as runtime:
        ada = client_for(app_for(runtime), "ada")
        bare = {**draw(), "patternId": "image-to-image"}
        assert refusal(await ada.post("/jobs", json=bare)) == (422, "REQUIRED_ASSET_MISSING")
        first, latest = [ok(await ada.post("/assets", content=PNG + end))["assetId"] for end in (b"1", b"2")]
        made = (await settled(runtime, ada, draw())).output["assets"][0]["assetId"]
        for spec, expected in [
            (edit(made), made),
            ({**bare, "assets": {"source": {"assetId": first, "modality": "image"}}}, first),
            ({**bare, "input": {"prompt": "x", "references": {"source": "image_1"}}}, first),
            (bare, latest),
        ]:
            await settled(runtime, ada, spec)
            assert [ref.asset_id for ref in models.calls[-1].assets] == [expected]


async def test_a_misfilled_slot_is_refused_before_any_call(ada):
    photo, text = [ok(await ada.post("/assets", content=content))["assetId"] for content in (PNG, b"not a picture")]
    for spec, code in [
        (edit(text), "MODALITY_MISMATCH"),
        (edit(photo, modality="audio"), "MODALITY_MISMATCH"),
        (edit(photo, slot="sauce"), "UNKNOWN_SLOT"),
        (
            {**edit(photo), "assets": [in_slot(photo), in_slot(photo, "mask"), in_slot(photo, "mask")]},
            "CARDINALITY_VIOLATION",
        ),
    ]:
        assert refusal(await ada.post("/jobs", json=spec)) == (422, code)
