import subprocess
import sys

import pytest

import orchestral_patterns as catalog
from orchestral_adapters.fake import fake_models
from orchestral_core import ExecutionContext, WireModel, derive_references_schema, meta, to_json_schema
from orchestral_runtime import InlineRuntime

each_atomic = pytest.mark.parametrize("pattern", catalog.atomic_patterns(), ids=lambda pattern: pattern.id)


@each_atomic
def test_the_exported_names_are_the_patterns_own(pattern):
    title, snake = pattern.id.title().replace("-", ""), pattern.id.replace("-", "_")
    assert pattern.tool.inputs is getattr(catalog, f"{title}Input")
    assert pattern.outputs is getattr(catalog, f"{title}Output")
    assert (getattr(catalog, snake).pattern_id, getattr(catalog, snake).outputs) == (pattern.id, pattern.outputs)


@each_atomic
def test_written_slots_equal_derived_ones(pattern):
    schema = to_json_schema(pattern.tool.inputs)
    written = next(iter(schema.get("$defs", {}).values()), {"properties": {}})
    derived = derive_references_schema(pattern.id, pattern.asset_needs)
    assert (derived is None) == (not pattern.asset_needs)
    assert written["properties"] == (to_json_schema(derived)["properties"] if derived else {})


def test_alternatives_replace_the_default():
    assert catalog.create_image_to_image_pattern(alternatives=[]).alternatives == ()
    assert catalog.create_text_to_image_pattern([catalog.VIA_CAPTION]).alternatives == (catalog.VIA_CAPTION,)


async def test_undeclared_keys_reach_the_adapter_and_the_output_is_typed():
    class Nothing(WireModel):
        pass

    @meta("meta_draw")
    async def draw(input: Nothing, ctx: ExecutionContext) -> catalog.TextToImageOutput:
        return await catalog.text_to_image(ctx, {"prompt": "a fox", "size": "32x16", "cfg_scale": 3})

    models = fake_models()
    async with InlineRuntime(models=models, patterns=[*catalog.atomic_patterns(), draw]) as runtime:
        drawn = await runtime.run(draw, Nothing())
    assert [call.input for call in models.calls] == [{"prompt": "a fox", "size": "32x16", "cfg_scale": 3}]
    assert drawn.assets[0].modality == "image"


def test_the_atomics_import_nothing_else_of_the_catalog():
    script = "import sys; from orchestral_patterns import text_to_image; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {name.split(".")[1] for name in loaded if name.startswith("orchestral_patterns.")} == {"atomics"}


def test_the_root_offers_every_public_name_once():
    assert len(set(catalog.__all__)) == len(catalog.__all__)
    assert {"text_to_image", "Production", "create_storyboard_meta", "plan_to_meta", "MANIFEST"} <= set(dir(catalog))
    assert all(hasattr(catalog, name) for name in catalog.__all__)
    assert not hasattr(catalog, "text_to_nothing")
