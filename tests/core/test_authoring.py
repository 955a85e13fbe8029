import threading
from unittest.mock import Mock

import pytest
from pydantic import BaseModel, model_validator

from orchestral_core import (
    AssetNeed,
    DispatchContext,
    DispatchEnvelope,
    DispatchResult,
    InputError,
    OutputError,
    Primary,
    RegistryError,
    Tool,
    create_pattern_fn,
    define_atomic_pattern,
    derive_references_schema,
    extend_inputs_with_references,
    meta,
    model,
    to_json,
    to_json_schema,
    validate,
)
from orchestral_core.memory import InMemoryMediaStore
from tests.core.builders import Count

PNG = b"\x89PNG\r\n\x1a\n"
SOURCE = AssetNeed(slot="source", modality="image", required=True)


async def call(capability, reply, **options):
    ctx = DispatchContext(media=InMemoryMediaStore())

    @model("acme:org/draw:v1", capability, **options)
    async def serve(input, ctx):
        return reply

    return (await serve.call({}, ctx)).output, ctx.media


async def test_a_models_bytes_and_paths_are_stored_in_order(tmp_path):
    (path := tmp_path / "b.png").write_bytes(PNG + b"b")
    output, media = await call("text-to-image", [PNG + b"a", path])
    assert [await media.read(asset["assetId"]) for asset in output["assets"]] == [PNG + b"a", PNG + b"b"]
    envelope = validate(DispatchEnvelope, output)
    assert (envelope.provider, envelope.model, envelope.cost) == ("acme", "acme:org/draw:v1", None)


async def test_a_free_models_text_costs_nothing():
    output, _ = await call("text-generation", "Hello", billed=False)
    assert (output["modality"], output["text"], output["cost"]) == ("text", "Hello", 0)


async def test_a_whole_result_passes_through():
    output, _ = await call("text-to-image", DispatchResult({"own": 1}))
    assert output == {"own": 1}


@pytest.mark.parametrize(
    ("capability", "reply"),
    [*(("text-to-image", reply) for reply in (None, b"", [], "no-such-file.png")), ("text-generation", b"bytes")],
)
async def test_an_unusable_reply_is_an_output_error(capability, reply):
    with pytest.raises(OutputError, match="acme:org/draw:v1"):
        await call(capability, reply)


async def test_a_sync_model_runs_on_a_worker_thread():
    serve = model("acme:talk", "text-generation")(lambda input, ctx: threading.current_thread().name)
    result = await serve.call({}, DispatchContext(media=InMemoryMediaStore()))
    assert serve.blocking and result.output["text"] != threading.current_thread().name


@pytest.mark.parametrize("arguments", [("draw", "text-to-image"), (":draw", "text-to-image"), ("acme:draw",)])
def test_a_model_needs_a_full_id_and_a_capability(arguments):
    with pytest.raises(InputError):
        model(*arguments)


def test_a_meta_takes_its_schemas_and_description_from_the_function():
    class Local(BaseModel):
        n: int

    @meta("meta_count", version=2)
    async def count(input: "Local", ctx) -> Count:
        """Count things."""

    assert (count.kind, count.tool.inputs, count.outputs, count.version) == ("meta", Local, Count, 2)
    assert count.description == count.tool.description == "Count things."


def test_a_metas_slots_become_its_references():
    @meta("meta_edit", asset_needs=[to_json(SOURCE)])
    async def edit(input: Count, ctx) -> Count: ...

    assert list(edit.asset_needs) == [SOURCE]
    assert validate(edit.tool.inputs, {"n": 1, "references": {"source": "image_1"}}).references.source == "image_1"


def not_async(input: Count, ctx) -> Count: ...
async def no_output(input: Count, ctx): ...
async def no_input(input, ctx) -> Count: ...
async def no_context(input: Count) -> Count: ...


@pytest.mark.parametrize("compose", [not_async, no_output, no_input, no_context])
def test_a_meta_with_the_wrong_signature_is_refused(compose):
    with pytest.raises(RegistryError, match="META_SIGNATURE_INVALID"):
        meta("meta_wrong")(compose)


def test_references_replace_a_hand_written_field_in_place_and_keep_the_rest():
    class Edit(BaseModel):
        """An edit."""

        references: dict | None = None
        n: int

        @model_validator(mode="after")
        def even(self):
            assert self.n % 2 == 0
            return self

    tool = Tool(description="Edit.", inputs=Edit)
    inputs = define_atomic_pattern(id="a__b", primary=Primary(tool=tool), asset_needs=[SOURCE]).tool.inputs
    schema = to_json_schema(inputs)
    assert (list(schema["properties"]), schema["description"]) == (["references", "n"], "An edit.")
    for invalid in ({"n": 1}, {"n": 2, "references": {"mask": "image_1"}}, {"n": 2, "references": {"source": ["a"]}}):
        with pytest.raises(ValueError):
            validate(inputs, invalid)


def test_slots_of_any_name_stay_apart():
    slots = ["firstFrame", "first_frame", "copy", "_x", "a b", "from", "slot_2"]
    schema = derive_references_schema("a__b", [AssetNeed(slot=slot, modality="image") for slot in slots])
    for slot in slots:
        assert to_json(validate(schema, {slot: "image_1"})) == {slot: "image_1"}


@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda: define_atomic_pattern(id="a__b"), "ATOMIC_PATTERN_NO_PRIMARY"),
        (lambda: extend_inputs_with_references("a__b", str, [SOURCE, SOURCE]), "DERIVE_REFERENCES_DUPLICATE_SLOT"),
        (lambda: extend_inputs_with_references("a__b", str, [SOURCE]), "EXTEND_REFERENCES_UNSUPPORTED_INPUTS"),
    ],
)
def test_a_pattern_that_cannot_be_built_says_why(build, code):
    with pytest.raises(RegistryError) as raised:
        build()
    assert raised.value.code == code


def test_a_step_function_takes_its_step_at_the_call():
    ctx, count = Mock(), create_pattern_fn("meta_count", Count, Count)
    assert count(ctx, {"n": 1}, step_id="a") is ctx.step.return_value
    assert count.with_meta(ctx, {"n": 2}, assets=[]) is ctx.step.with_meta.return_value
    ctx.step.assert_called_once_with("meta_count", {"n": 1}, returns=Count, step_id="a")
    ctx.step.with_meta.assert_called_once_with("meta_count", {"n": 2}, returns=Count, assets=[])
