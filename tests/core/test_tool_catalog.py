from dataclasses import replace
from datetime import date
from typing import Annotated

import jsonschema
import pytest
from pydantic import BaseModel, Field

from orchestral_core import (
    FromSlot,
    Lift,
    RegistryError,
    WireModel,
    agent_input_schema,
    build_always_load_descriptors,
    build_catalog_descriptors,
    build_finish_descriptor,
    derive_capabilities,
    derive_llm_facing_input_schema,
    project_tool_output_for_model,
    sanitize_tool_output,
    to_json_schema,
)
from orchestral_patterns import atomic_patterns


def test_no_text_names_a_search_that_is_not_offered():
    find, dispatch = build_catalog_descriptors(query_syntax_hint="Be brief.", slot_default_note="Fill every slot.")
    assert find.description.endswith("Be brief.") and dispatch.description.endswith("Fill every slot.")
    (alone,) = build_catalog_descriptors(include_find_pattern=False)
    assert "find_pattern" not in alone.model_dump_json()


def test_schemas_show_what_is_validated():
    assert build_finish_descriptor().input_schema["required"] == ["summary"]
    patterns = [replace(pattern, exposure_mode="always-load") for pattern in atomic_patterns()]
    (write,) = [tool for tool in build_always_load_descriptors(patterns) if tool.name == "text-generation"]
    jsonschema.validate({"prompt": "hi", "undeclared": 1}, write.input_schema)
    assert "text-generation" not in [tool.name for tool in build_always_load_descriptors(patterns, surface="canvas")]


def test_a_models_options_are_lifted_hidden_or_nested():
    class Base(WireModel):
        prompt: str
        size: str = "any"
        provider_options: dict = Field(default_factory=dict)

    class Options(BaseModel):
        size: Annotated[int, Lift()] = 512
        image_url: Annotated[str, FromSlot("source")]
        steps: int = Field(20, le=50)

    assert derive_llm_facing_input_schema(Base, None) is Base
    lifted = derive_llm_facing_input_schema(Base, Options)
    shown = to_json_schema(lifted)
    assert list(shown["properties"]) == ["prompt", "size", "providerOptions"]
    assert (shown["properties"]["size"]["type"], shown["required"]) == ("integer", ["prompt"])
    assert shown["$defs"]["ProviderOptions"]["properties"] == {
        "steps": {"type": "integer", "default": 20, "maximum": 50}
    }
    assert build_always_load_descriptors(atomic_patterns(), derive_schema=lambda *_: lifted)[0].input_schema == shown


def test_capabilities_from_modalities():
    found = derive_capabilities(["text", "audio"], ["audio", "embedding"])
    assert found == ["audio-to-audio", "text-to-speech", "embedding"]


def test_an_agents_input_adds_to_the_base():
    class Brief(BaseModel):
        brand_name: str

    class Clash(BaseModel):
        prompt: int

    assert to_json_schema(agent_input_schema(Brief))["required"] == ["description", "prompt", "brandName"]
    with pytest.raises(RegistryError, match="AGENT_INPUT_RESERVED_FIELD"):
        agent_input_schema(Clash)


def test_only_binary_data_is_stripped():
    kept = {"prose": "data: the sales, by month", "csv": "data:a,b", "day": date(2030, 1, 2), "long": "word " * 2000}
    binary = ["data:image/png;base64,AAAA", b"\x00", "x " * 2000 + "A" * 1024, "\x01 " * 3000]
    told = []
    clean = sanitize_tool_output({**kept, "a": {"b": binary}}, on_strip=told.append)
    assert clean == {**kept, "a": {"b": ["[binary data removed]"] * 4}}
    reasons = ["data-url", "bytes", "binary-run", "control-chars"]
    assert told == [(f"a.b[{n}]", reason) for n, reason in enumerate(reasons)]


def test_projection_hides_ids_at_any_depth_and_shows_every_kind_of_asset():
    assert project_tool_output_for_model({"assetId": "a", "best": [{"assetId": "b", "n": 1}]}) == {"best": [{"n": 1}]}
    document = {"assetId": "a", "url": "https://cdn.example/a", "handle": "document_1", "modality": "document"}
    (shown,) = project_tool_output_for_model({"assets": [document]})["assets"]
    assert shown == {"handle": "document_1", "uri": "asset://document_1", "modality": "document"}
