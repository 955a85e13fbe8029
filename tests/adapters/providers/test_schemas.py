"""Orders that are built from a model's own schema. The schemas here are made up, in the providers' manner."""

import asyncio
from typing import Literal

import httpx
import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestral_adapters._providers.json_schema import violation
from orchestral_adapters.fal import _queue, fal_model
from orchestral_core import AssetNeed, AtomicPattern, DispatchEnvelope, InputError, JobSpec, Primary, Tool, WireModel
from orchestral_patterns.atomics import ImageOutput, utility_patterns
from tests.adapters.mocks.media import JPEG, LARGE_PNG, MP4, PNG, WAV, picture
from tests.adapters.mocks.queues import prediction
from tests.adapters.mocks.server import KEY, Reply
from tests.adapters.providers.test_field_maps import GO, JPEG_URL, MP4_URL, PNG_URL, WAV_URL, sent
from tests.adapters.providers.vendors import QUEUES, ledger, made, run_one, runtime_of, second_model

TEXT, WHOLE, FILE = {"type": "string"}, {"type": "integer"}, {"type": "string", "format": "uri"}
FILES = {"type": "array", "items": FILE}


def choice(*values):
    return {"allOf": [{"enum": list(values), "type": "string" if isinstance(values[0], str) else "integer"}]}


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def takes(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def prompted(*required, **properties):
    edges = takes(width=WHOLE | {"maximum": 2048}, height=WHOLE)
    return takes("prompt", *required, prompt=TEXT, **properties) | {"$defs": {"ImageSize": edges}}


SIZE = {"anyOf": [{"$ref": "#/$defs/ImageSize"}, choice("square", "square_hd", "portrait_16_9")]}


@pytest.fixture(params=QUEUES)
def name(request):
    return request.param


@pytest.mark.parametrize(
    ("capability", "input", "fields", "expected"),
    [
        ("text-to-video", {"durationSeconds": 6}, {"duration": choice("4s", "6s")}, {"duration": "6s"}),
        ("text-to-video", {"durationSeconds": 5.0}, {"duration": choice("5", "10")}, {"duration": "5"}),
        ("text-to-video", {"durationSeconds": "8s"}, {"seconds": choice(4, 8)}, {"seconds": 8}),
        ("text-to-audio", {"durationSeconds": 2.5}, {"music_length_ms": WHOLE}, {"music_length_ms": 2500}),
        ("text-to-audio", {"duration": 30}, {"duration": WHOLE}, {"duration": 30}),
        ("text-to-audio", {}, {"output_format": choice("pcm_8000", "mp3_44100")}, {"output_format": "mp3_44100"}),
        ("text-to-image", {"n": 2}, {"number_of_images": WHOLE}, {"number_of_images": 2}),
        ("text-to-image", {"n": 1, "size": "auto"}, {}, {}),
        ("text-to-image", {"aspectRatio": "9:16"}, {"image_size": SIZE}, {"image_size": "portrait_16_9"}),
        ("text-to-image", {"aspectRatio": "1:1"}, {"image_size": SIZE}, {"image_size": "square_hd"}),
        ("text-to-image", {"aspectRatio": "2:1"}, {"image_size": SIZE}, {"image_size": {"width": 1440, "height": 720}}),
        ("text-to-image", {"aspectRatio": "3:2"}, {"size": choice("8*8", "1536*1024")}, {"size": "1536*1024"}),
        (
            "text-to-image",
            {"size": "640x480", "aspectRatio": "4:3"},
            {"width": WHOLE, "height": WHOLE, "aspect_ratio": choice("custom", "4:3")},
            {"width": 640, "height": 480, "aspect_ratio": "custom"},
        ),
        ("text-to-image", {"aspectRatio": "match"}, {"aspect_ratio": choice("match")}, {"aspect_ratio": "match"}),
        ("text-to-image", {"size": "2k"}, {"size": choice("2K")}, {"size": "2K"}),
        ("text-to-image", {"guidanceScale": 3}, {"guidance_scale": nullable(WHOLE)}, {"guidance_scale": 3}),
    ],
)
async def test_values_are_converted_to_what_the_model_takes(vendor, mock, capability, input, fields, expected):
    mock.schema = prompted(**fields)
    await run_one(vendor.model(mock.url, capability), GO | input)
    assert sent(mock) == GO | expected


@pytest.mark.parametrize(
    ("capability", "slots", "fields", "expected"),
    [
        ("image-to-image", {"source": [PNG, JPEG]}, {"input_images": FILES}, {"input_images": [PNG_URL, JPEG_URL]}),
        (
            "image-to-image",
            {"source": [PNG, JPEG]},
            {"input_image_2": FILE, "input_image_1": FILE},
            {"input_image_1": PNG_URL, "input_image_2": JPEG_URL},
        ),
        (
            "image-to-image",
            {"source": [PNG], "mask": [JPEG]},
            {"mask_image_url": TEXT, "portrait_image_url": TEXT},
            {"mask_image_url": JPEG_URL, "portrait_image_url": PNG_URL},
        ),
        (
            "image-to-video",
            {"startFrame": [PNG], "endFrame": [JPEG], "reference": [PNG]},
            {"last_frame": FILE, "reference_images": FILES, "start_image_url": nullable(TEXT)},
            {"last_frame": JPEG_URL, "reference_images": [PNG_URL], "start_image_url": PNG_URL},
        ),
        (
            "video-to-video",
            {"source": [MP4]},
            {"video": takes("video_url", video_url=TEXT, strength=WHOLE)},
            {"video": {"video_url": MP4_URL}},
        ),
        ("text-to-image", {"reference": [PNG]}, {"image_input": FILES}, {"image_input": [PNG_URL]}),
    ],
)
async def test_each_file_goes_to_the_field_for_its_role(vendor, mock, capability, slots, fields, expected):
    mock.schema = prompted(**fields)
    await run_one(vendor.model(mock.url, capability), GO, **slots)
    assert sent(mock) == GO | expected


async def test_speech_finds_its_text_and_a_nested_voice(vendor, mock):
    mock.schema = prompted(voice_setting=takes(voice_id=choice("Ada"), speed=WHOLE), speaker=FILE)
    mock.gives("out.wav")
    await run_one(
        vendor.model(mock.url, "text-to-speech"), {"text": "Hi", "voice": "ada", "speed": 2}, voiceClone=[WAV]
    )
    assert sent(mock) == {"prompt": "Hi", "voice_setting": {"voice_id": "Ada", "speed": 2}, "speaker": WAV_URL}


LORA = TEXT | {"description": "The style to give the image."}
INVERTED = FILE | {"description": "Black pixels are inpainted, and white pixels stay."}


@pytest.mark.parametrize(
    ("capability", "input", "slots", "schema", "said"),
    [
        ("text-to-video", {"durationSeconds": 7}, {}, prompted(duration=choice("6s", "8s")), '"6s", "8s"'),
        ("text-to-video", {"durationSeconds": 2.5}, {}, prompted(duration=WHOLE), "durationSeconds=2.5"),
        ("text-to-audio", {}, {}, prompted(duration=choice(30)), "durationSeconds=10"),
        ("text-to-video", {}, {"reference": [PNG]}, prompted(image_url=TEXT), "'reference'"),
        ("image-to-image", {}, {"source": [PNG]}, prompted("lora_url", image=FILE, lora_url=LORA), "lora_url is"),
        ("text-to-image", {"seed": 1}, {}, prompted(), "no field for seed"),
        ("text-to-image", {"cfg": 1}, {}, prompted(), "no field for cfg"),
        ("text-to-image", {"size": "4096x64"}, {}, prompted(image_size=SIZE), "at most 2048"),
        ("text-to-image", {}, {}, prompted("style", style=TEXT), "style is required"),
        ("text-to-image", {"providerOptions": {"steps": "many"}}, {}, prompted(steps=WHOLE), "steps must be"),
        ("image-to-image", {}, {"source": [LARGE_PNG, PNG]}, prompted(image_url=TEXT), "takes one file"),
        ("image-to-image", {}, {"source": [PNG], "mask": [PNG]}, prompted(image=FILE, mask=INVERTED), "black"),
        ("image-to-video", {"aspectRatio": "16:9"}, {"startFrame": [PNG]}, prompted(image=FILE), "aspectRatio"),
    ],
)
async def test_a_model_that_would_lose_an_input_steps_aside(vendor, mock, capability, input, slots, schema, said):
    mock.schema = schema
    job, _ = await run_one(vendor.model(mock.url, capability), GO | input, **slots)
    assert (job.error.details["reason"], mock.sent) == ("unsupported", [])
    assert said in job.error.message


async def test_a_start_frame_of_the_right_shape_stands_for_the_ratio(vendor, mock):
    mock.schema = prompted(image=FILE)
    frame = picture(size=(1344, 768))
    await run_one(vendor.model(mock.url, "image-to-video"), GO | {"aspectRatio": "16:9"}, startFrame=[frame])
    assert sent(mock).keys() == {"prompt", "image"}


async def test_the_users_map_wins_and_its_values_are_converted_too(vendor, mock, caplog):
    mock.schema = prompted("style", style=TEXT, length=choice("6s"), duration=WHOLE, looks=FILES, image_urls=FILES)
    fields = {"durationSeconds": "length", "seed": None, "reference": "looks"}
    model = vendor.model(mock.url, "text-to-video", fields=fields, defaults={"style": "ink", "hidden": 1})
    await run_one(model, GO | {"durationSeconds": 6, "seed": 1}, reference=[PNG])
    assert sent(mock) == GO | {"length": "6s", "looks": [PNG_URL], "style": "ink", "hidden": 1}
    assert "no field 'hidden'" in caplog.text


async def test_a_file_is_uploaded_where_the_schema_rules_out_a_data_url(vendor, mock):
    mock.schema = prompted(image_url=TEXT | {"maxLength": 80})
    await run_one(vendor.model(mock.url, "image-to-image"), GO, source=[PNG])
    assert mock.uploads[sent(mock)["image_url"]] == PNG


@pytest.mark.parametrize("schema", [prompted(), None])
async def test_the_schema_is_asked_for_once_and_its_absence_is_logged_once(vendor, mock, caplog, schema):
    mock.schema = schema
    async with runtime_of(vendor.model(mock.url)) as runtime:
        specs = [JobSpec(pattern_id="text-to-image", input={"prompt": str(number)}) for number in range(4)]
        jobs = await asyncio.gather(*map(runtime.submit_job, specs))
    assert ({job.status for job in jobs}, len(mock.seen("schema"))) == ({"done"}, 1)
    assert caplog.text.count("schema cannot be fetched") == (schema is None)


async def test_a_schema_can_be_given_or_switched_off(vendor, mock):
    await run_one(vendor.model(mock.url, schema=takes(caption=TEXT)), GO)
    assert sent(mock) == {"caption": "go"}
    await run_one(vendor.model(mock.url, schema=False), GO)
    assert (sent(mock), mock.seen("schema")) == (GO, [])
    with pytest.raises(InputError, match="OpenAPI"):
        vendor.model(mock.url, schema={"type": "object"})


@pytest.mark.parametrize("name", ["replicate"])
@pytest.mark.parametrize(("id", "version"), [("acme/draw:v3", "v3"), ("deployments/acme/mine", "v7")])
async def test_the_schema_is_that_of_the_version_that_runs(vendor, mock, id, version):
    mock.schema = takes(caption=TEXT)
    await run_one(vendor.model(mock.url, model_id=id), GO)
    assert (sent(mock), mock.seen("schema")[-1].path) == ({"caption": "go"}, f"/v1/models/acme/draw/versions/{version}")


async def test_fals_site_gets_no_key():
    keys = {}

    def fal(request):
        keys[request.url.host] = request.headers.get("authorization")
        return httpx.Response(404)

    async with httpx.AsyncClient(transport=httpx.MockTransport(fal)) as client:
        await run_one(fal_model("acme/draw", "text-to-image", api_key=KEY, client=client), GO)
    assert keys == {"fal.ai": None, "queue.fal.run": f"Key {KEY}"}


async def run_pattern(model, pattern, input, **slots):
    async with runtime_of(model, patterns=[pattern]) as runtime:
        assets = {slot: await runtime.media.put(file) for slot, file in slots.items()}
        job = await runtime.submit_job(JobSpec(pattern_id=pattern.id, input=input, assets=assets))
        return job, await made(runtime, job)


@pytest.mark.parametrize(
    ("id", "input", "slots", "expected", "result"),
    [
        ("remove-background", {}, {"source": JPEG}, {"image_url": JPEG_URL}, PNG),
        ("upscale-image", {"upscaleFactor": 4}, {"source": JPEG}, {"image": JPEG_URL, "scale": "4x"}, PNG),
        ("lip-sync", {}, {"source": MP4, "audio": WAV}, {"video_url": MP4_URL, "audio_file": WAV_URL}, MP4),
    ],
)
async def test_the_utility_patterns_need_no_mapping(vendor, mock, id, input, slots, expected, result):
    mock.schema = takes(*expected, **{name: choice("2x", "4x") if name == "scale" else TEXT for name in expected})
    mock.gives("out.png" if result == PNG else "out.mp4")
    (pattern,) = (pattern for pattern in utility_patterns() if pattern.id == id)
    _, results = await run_pattern(vendor.model(mock.url, id), pattern, input, **slots)
    assert (sent(mock), results) == (expected, [result])


class TryOn(WireModel):
    garment_type: Literal["top", "dress"]


class Rating(DispatchEnvelope):
    nsfw_probability: float


def own_pattern(outputs, *slots):
    needs = [AssetNeed(slot=slot, modality="image", cardinality="single", required=True) for slot in slots]
    primary = Primary(tool=Tool(description="Mine.", inputs=TryOn))
    return AtomicPattern(id="try-on", primary=primary, outputs=outputs, asset_needs=needs)


async def test_a_pattern_of_ones_own_is_served_by_the_names_of_its_fields_and_slots(vendor, mock):
    mock.schema = takes(garment_type=TEXT, garment_image_url=TEXT, person_image=FILE)
    pattern = own_pattern(ImageOutput, "person", "garment")
    model = vendor.model(mock.url, pattern)
    _, results = await run_pattern(model, pattern, {"garmentType": "top"}, person=PNG, garment=JPEG)
    assert sent(mock) == {"garment_type": "top", "garment_image_url": JPEG_URL, "person_image": PNG_URL}
    assert results == [PNG]


async def test_a_pattern_of_ones_own_may_give_data_and_have_no_schema(name, vendor, mock):
    mock.output, pattern = {"nsfw_probability": 0.25}, own_pattern(Rating, "photo")
    job, _ = await run_pattern(vendor.model(mock.url, pattern), pattern, {"garmentType": "top"}, photo=PNG)
    assert sent(mock) == {"garment_type": "top", "image_url" if name == "fal" else "image": PNG_URL}
    assert job.output["nsfwProbability"] == 0.25


async def test_a_failed_upload_leaves_the_call_to_the_next_model(vendor, mock):
    mock.always("upload", Reply({"detail": "Invalid storage type"}, 400))
    async with runtime_of(vendor.model(mock.url, "image-to-image"), second_model("image-to-image", PNG)[0]) as runtime:
        assets = {"source": await runtime.media.put(LARGE_PNG)}
        job = await runtime.submit_job(JobSpec(pattern_id="image-to-image", input=GO, assets=assets))
        assert (job.output["model"], (await ledger(runtime, job))[0]) == ("other:second", ("failed", 0))


@pytest.mark.parametrize("name", ["fal"])
async def test_a_large_upload_goes_in_parts_and_expires(vendor, mock, monkeypatch):
    monkeypatch.setattr(_queue, "_MAX_SINGLE_UPLOAD_BYTES", 200_000)
    monkeypatch.setattr(_queue, "_PART_BYTES", 200_000)
    await run_one(vendor.model(mock.url, "image-to-image"), GO, source=[LARGE_PNG])
    (start,), (end,) = mock.seen("upload"), mock.seen("complete")
    assert (start.path.endswith("-multipart"), "86400" in start.headers["x-fal-object-lifecycle"]) == (True, True)
    assert (b"".join(mock.uploads.values()), end.query) == (LARGE_PNG, {"signature": "1"})
    assert end.json["parts"] == [{"partNumber": n, "etag": f"tag of source.png/{n}"} for n in (1, 2)]


@pytest.mark.parametrize("name", ["replicate"])
async def test_replicates_first_reply_may_hold_the_result_or_call_for_a_version(vendor, mock):
    mock.next("order", prediction("succeeded", code=201, output=mock.output), Reply({"detail": "Not found."}, 404))
    assert ((await run_one(vendor.model(mock.url), GO))[1], mock.seen("poll")) == ([PNG], [])
    assert "owner/name:version" in (await run_one(vendor.model(mock.url), GO))[0].error.message


KEYS = st.sampled_from("ab")
SCALARS = st.sampled_from([None, True, False, 0, 1, 1.0, 2.5, -3, "", "a", "ab1"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=4)
TYPES = st.sampled_from(["string", "number", "integer", "boolean", "array", "object", "null"])
RULES = {
    "type": TYPES | st.lists(TYPES, min_size=1, unique=True),
    "enum": st.lists(SCALARS, min_size=1),
    "required": st.lists(KEYS, unique=True),
    "pattern": st.sampled_from(["^a", r"\d$"]),
    **dict.fromkeys(("minimum", "exclusiveMaximum", "maxLength", "minItems"), st.integers(0, 2)),
}


def schemas(rules):
    return st.lists(st.one_of(st.tuples(st.just(key), rule) for key, rule in rules.items()), max_size=2).map(dict)


def nested(inner):
    lists = dict.fromkeys(("anyOf", "allOf", "prefixItems"), st.lists(inner, min_size=1, max_size=2))
    single = dict.fromkeys(("items", "additionalProperties"), inner | st.booleans())
    return schemas(RULES | lists | single | {"properties": st.dictionaries(KEYS, inner)})


@settings(derandomize=True, max_examples=300, deadline=None)
@given(schema=nested(nested(schemas(RULES))), values=st.lists(VALUES, min_size=4, max_size=4))
def test_the_validator_agrees_with_jsonschema(schema, values):
    reference = jsonschema.Draft202012Validator(schema)
    assert [violation(value, schema) is None for value in values] == [reference.is_valid(value) for value in values]


def test_a_schema_that_cannot_be_evaluated_quickly_rejects_nothing():
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    for schema in ({"$ref": "#"}, {"$ref": "#/$defs/0", "$defs": doubling}, {"required": 3}, {"pattern": "(?=b)"}):
        assert violation("a", schema) is None
    assert violation("a" * 99 + "!", {"pattern": "^(a+)+$"})
