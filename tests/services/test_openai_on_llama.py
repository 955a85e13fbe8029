"""The `openai` adapter against a real compatible server."""

import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from orchestral_adapters.openai import openai_model
from orchestral_core import to_json_schema
from tests.adapters.providers.vendors import run_one
from tests.services.llama import LLAMA_KEY

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]


class Shot(BaseModel):
    camera: Literal["wide", "close"]
    subject: Annotated[str, Field(max_length=24)]


class Plan(BaseModel):
    shots: Annotated[list[Shot], Field(min_length=1, max_length=2)]


@pytest.fixture
def write(llama_server):
    async def write(api_key=LLAMA_KEY, **input):
        model = openai_model("smollm2", "text-generation", base_url=llama_server, api_key=api_key, provider="llama")
        job, _ = await run_one(model, {"temperature": 0} | input)
        return job

    return write


async def test_text_has_its_usage_and_keeps_to_the_limit(write):
    job = await write(prompt="Tell a long story about a fox.", system="You tell stories.", maxOutputTokens=12)
    assert job.output["text"].strip()
    assert (job.output["usage"]["outputTokens"], job.output["finishReason"]) == (12, "length")
    assert job.output["model"] == "llama:smollm2"


async def test_json_fits_a_schema_with_references_and_enums(write):
    job = await write(prompt="Plan two shots of a teapot.", responseFormat="json", jsonSchema=to_json_schema(Plan))
    assert Plan.model_validate_json(job.output["text"]).shots


async def test_a_large_bound_does_not_break_the_servers_grammar(write):
    colour = {"type": "string", "maxLength": 4096}
    schema = {"type": "object", "properties": {"colour": colour}, "required": ["colour"], "additionalProperties": False}
    job = await write(prompt="Name the colour of grass in one word.", responseFormat="json", jsonSchema=schema)
    assert list(json.loads(job.output["text"])) == ["colour"]


async def test_json_that_is_cut_off_is_no_result(write):
    schema = to_json_schema(Plan)
    job = await write(prompt="Plan two shots.", responseFormat="json", jsonSchema=schema, maxOutputTokens=4)
    assert job.error.code == "PROVIDER_RESULT_CUT"


async def test_the_servers_own_errors_are_classed(write):
    assert (await write(prompt="Hello", api_key="not-the-right-key")).error.details["reason"] == "bad_key"
    assert (await write(prompt="fox " * 5000)).error.code == "PROVIDER_INVALID_INPUT"
