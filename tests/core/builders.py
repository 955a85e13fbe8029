"""Small patterns, models and rows for the core's tests."""

from pydantic import BaseModel

from orchestral_core import Job, MetaPattern, ModelCapability, Tool


class Count(BaseModel):
    n: int


class RecordingLogger:
    def __init__(self):
        self.warnings = []

    def warn(self, message, detail=None):
        self.warnings.append(message)


async def echo(input, ctx):
    return input


def a_meta(id="meta_a", outputs=Count, **fields):
    return MetaPattern(id=id, tool=Tool(description="Echo.", inputs=Count), outputs=outputs, compose=echo, **fields)


def a_model(id, capabilities=("text-to-image",), **fields):
    provider, _, model_id = id.partition(":")
    return ModelCapability(provider=provider, model_id=model_id, capabilities=capabilities, call=echo, **fields)


def a_job(id="a", **fields):
    defaults = {"pattern_id": "p", "idempotency_key": id, "status": "queued", "created_at": 1, "updated_at": 1}
    return Job(id=id, **(defaults | fields))
