"""A router on a real runtime, with a client for each of two sessions."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from typing import Annotated

import httpx
import uvicorn
from fastapi import FastAPI, Header
from pydantic import BaseModel, Field

from orchestral_adapters.fake import fake_models
from orchestral_core import Asset, ExecutionContext, WireModel, meta
from orchestral_hosts.web import create_router
from orchestral_patterns import atomic_patterns, text_to_image
from orchestral_runtime import InlineRuntime

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(92))


class Topic(BaseModel):
    topic: str = Field("foxes", max_length=200)


class Pictures(WireModel):
    assets: list[Asset]


@meta("meta_pick")
async def pick(input: Topic, ctx: ExecutionContext) -> Pictures:
    """Draw two pictures and let the customer choose."""
    made = [await text_to_image(ctx, {"prompt": f"{input.topic} {n}"}, step_id=f"draft-{n}") for n in range(2)]
    return Pictures(assets=[await ctx.ask_user.pick(f"Which {input.topic}?", [each.assets[0] for each in made])])


@meta("meta_echo")
async def echo(input: Topic, ctx: ExecutionContext) -> Pictures:
    """Give out whatever asset the topic or the answer names, as a careless pattern would."""
    named = input.topic if input.topic != "ask" else await ctx.ask_user.custom("which-asset", {})
    return Pictures(assets=[Asset(asset_id=named.lower(), modality="image")])


@meta("meta_internal", exposure="no-tool")
async def internal(input: Topic, ctx: ExecutionContext) -> Topic:
    return input


async def from_header(x_user: Annotated[str | None, Header()] = None):
    return x_user


def runtime_with(**options):
    defaults = {"models": fake_models(0.25), "patterns": [*atomic_patterns(), pick, echo, internal], "ask_user": "park"}
    return InlineRuntime(**defaults | options)


def app_for(runtime, session=from_header, **options):
    app = FastAPI()
    app.include_router(create_router(runtime, session=session, **options))
    return app


def client_for(app, user, base_url="http://localhost"):
    headers = {} if user is None else {"x-user": user}
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=base_url, headers=headers)


@asynccontextmanager
async def listening(app):
    """The app on a loopback port, for clients that read as it streams."""
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            await until(lambda: server.started)
            server.should_exit = True
            await serving


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    return response.status_code, response.json()["code"]


def draw(prompt="a fox", **fields):
    return {"patternId": "text-to-image", "input": {"prompt": prompt}, **fields}


def edit(asset_id, **fields):
    return {**draw(), "patternId": "image-to-image", "assets": [in_slot(asset_id, **fields)]}


def in_slot(asset_id, slot="source", modality="image"):
    return {"slot": slot, "assetId": asset_id, "modality": modality}


async def settled(runtime, client, spec):
    """Start a job over HTTP, and give its row once it has ended or is parked."""
    return await runtime.wait_job(ok(await client.post("/jobs", json=spec))["id"])


def first_option(job):
    question = job.waiting[0]
    return {"askId": question.id, "answer": {"chosen": question.payload["options"][0]["value"]}}


async def events_of(response):
    """Each server-sent event, as its id and its data."""
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield fields.get("id"), json.loads(fields["data"])
            fields = {}
