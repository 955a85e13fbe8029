import asyncio
import base64
import copy
import json

import httpx
import jsonschema
import pytest
from ag_ui.core import Event, RunAgentInput
from pydantic import TypeAdapter

from orchestral_adapters.fake import fake_chat, fake_models
from orchestral_core import ExecutionContext, ProviderError, meta
from orchestral_patterns import atomic_patterns
from orchestral_runtime.agents import permission_gate
from tests.adapters.mocks.media import PNG
from tests.hosts.web.helpers import Topic, app_for, client_for, events_of, listening, ok, pick, refusal, runtime_with
from tests.runtime.agents.helpers import agent, draw, edit, finish

EVENT = TypeAdapter(Event)


def checked(event):
    """The protocol's types accept unknown fields, so each event must also be one that they would write themselves."""
    parsed = EVENT.validate_python(event)
    assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == event and not parsed.model_extra
    return event


class FrontEnd:
    """Keeps a thread's messages, and checks the order of events, as AG-UI's own client does."""

    def __init__(self, client, pattern_id="agent_artist", thread="t1"):
        self.client, self.url, self.thread = client, f"/ag-ui/{pattern_id}", thread
        self.messages, self.events, self.runs = {}, [], 0

    def body(self, **fields):
        self.runs += 1
        given = {"threadId": self.thread, "runId": f"r{self.runs}", "protocolVersion": "1.0", "tools": [], **fields}
        request = RunAgentInput.model_validate({**given, "messages": list(self.messages.values())})
        return request.model_dump(mode="json", by_alias=True, exclude_none=True)

    def write(self, content):
        id = f"m{len(self.messages)}"
        self.messages[id] = {"id": id, "role": "user", "content": content}

    async def say(self, content, **fields):
        self.write(content)
        return await self.run(**fields)

    async def answer(self, payload, status="resolved"):
        return await self.run(resume=[{"interruptId": self.interrupt["id"], "status": status, "payload": payload}])

    async def run(self, on_event=lambda event: None, **fields):
        """Returns how the run ended: its outcome's type, or its error's code."""
        self.events, opened = [], set()
        async with self.client.stream("POST", self.url, json=self.body(**fields)) as response:
            assert (response.status_code, response.headers["content-type"][:17]) == (200, "text/event-stream")
            async for _, event in events_of(response):
                self.events.append(checked(event))
                self.apply(event, opened)
                on_event(event)
        assert opened == set() and [type for type in self.types if type.startswith("RUN_")][:-1] == ["RUN_STARTED"]
        last = self.events[-1]
        if last["type"] == "RUN_FINISHED" and last["outcome"]["type"] == "interrupt":
            self.interrupt = last["outcome"]["interrupts"][0]
        return last["code"] if last["type"] == "RUN_ERROR" else last["outcome"]["type"]

    def apply(self, event, opened):
        type, id = event["type"], event.get("messageId") or event.get("toolCallId") or event.get("stepName")
        if type in ("TEXT_MESSAGE_START", "TOOL_CALL_START", "STEP_STARTED"):
            assert id not in opened
            opened.add(id)
        elif type in ("TEXT_MESSAGE_END", "TOOL_CALL_END", "STEP_FINISHED"):
            opened.remove(id)
        if type == "TEXT_MESSAGE_CONTENT":
            assert id in opened
            message = self.messages.setdefault(id, {"id": id, "role": "assistant"})
            message["content"] = message.get("content", "") + event["delta"]
        elif type == "TOOL_CALL_START":
            parent = event["parentMessageId"]
            calls = self.messages.setdefault(parent, {"id": parent, "role": "assistant"}).setdefault("toolCalls", [])
            calls.append({"id": id, "type": "function", "function": {"name": event["toolCallName"], "arguments": ""}})
        elif type == "TOOL_CALL_ARGS":
            calls = (call for message in self.messages.values() for call in message.get("toolCalls", ()))
            next(call for call in calls if call["id"] == id)["function"]["arguments"] += event["delta"]
        elif type == "TOOL_CALL_RESULT":
            assert id not in self.messages and event["toolCallId"] in str(self.messages)
            self.messages[id] = {"id": id, **{key: event[key] for key in ("role", "toolCallId", "content")}}
        elif type == "MESSAGES_SNAPSHOT":
            self.messages = {message["id"]: message for message in event["messages"]}

    @property
    def types(self):
        return [event["type"] for event in self.events]

    @property
    def said(self):
        return [each["content"] for each in self.messages.values() if each["role"] == "assistant" and "content" in each]


@meta("meta_survey")
async def survey(input: Topic, ctx: ExecutionContext) -> Topic:
    fields = [{"key": "age", "label": "Age", "type": "number", "value": 3}]
    values = await ctx.ask_user.form(input.topic, fields, timeout=3600)
    return Topic(topic=f"{values} {await ctx.ask_user.custom('sketch', [1])}")


class Studio:
    def __init__(self, script=(), reply=None):
        self.chat, self.fakes = fake_chat(script, reply=reply), fake_models(0.1)
        artist = agent(gates=[permission_gate(ask=["image-to-image"])])
        patterns = [*atomic_patterns(), artist, pick, survey]
        self.runtime = runtime_with(models=[self.chat, *self.fakes], patterns=patterns)
        self.app = app_for(self.runtime)

    def front_end(self, user="ada", **options):
        return FrontEnd(client_for(self.app, user), **options)


async def test_a_run_streams_calls_a_tool_asks_and_continues_after_the_answer():
    has_been_read = asyncio.Event()

    async def think_aloud(input, ctx):
        while not has_been_read.is_set():  # only text that is really streamed can end this turn
            ctx.delta("Hm. ")
            await asyncio.sleep(0.01)
        return ["Drawing a fox.", draw()]

    studio = Studio([think_aloud, ["Now warmer.", edit("image_1")], finish("image_2", summary="A warm fox.")])
    client = httpx.AsyncClient(headers={"x-user": "ada"}, timeout=None, trust_env=False)
    async with studio.runtime, listening(studio.app) as url, client:
        client.base_url = url
        page = FrontEnd(client)
        ended = await page.say("Draw a fox.", on_event=lambda event: "delta" in event and has_been_read.set())
        assert (ended, page.interrupt["reason"], len(studio.fakes.calls)) == ("interrupt", "confirmation", 1)
        assert page.said == ["Drawing a fox.", "Now warmer."] and "MESSAGES_SNAPSHOT" in page.types
        (drawn,) = [event["content"] for event in page.events if event["type"] == "TOOL_CALL_RESULT"]
        assert json.loads(drawn[0]["text"])["assets"][0]["handle"] == "image_1"
        assert (await client.get(drawn[1]["source"]["value"])).headers["content-type"] == "image/png"

        assert await page.answer({"confirmed": "perhaps"}) == "ASK_ANSWER_INVALID"
        jsonschema.validate({"confirmed": True}, page.interrupt["responseSchema"])
        assert await page.answer({"confirmed": True}) == "success"
        assert "TOOL_CALL_START" not in page.types and "TOOL_CALL_RESULT" in page.types
        (asset,) = page.events[-1]["result"]["assets"]
        assert page.said[2:] == [f"A warm fox.\n\n![image]({url}/assets/{asset['assetId']})"]

        before = copy.deepcopy(page.messages)
        assert (await page.answer({"confirmed": True}), await page.run()) == ("success", "success")
        assert (page.messages, len(studio.chat.calls), len(studio.fakes.calls)) == (before, 3, 2)


async def test_a_thread_is_one_sessions_conversation_and_a_retry_pays_for_nothing():
    studio = Studio([draw(), ProviderError(kind="refused"), finish("image_1")])
    page = studio.front_end()
    assert await page.say("Draw.") == "PROVIDER_REFUSED"
    studio.chat.script[1] = finish("image_1")
    assert (await page.run(), len(studio.fakes.calls), len(studio.chat.calls)) == ("success", 1, 3)
    assert await page.say("Draw.") == "success"
    assert [message["role"][0] for message in studio.chat.calls[-1].input["messages"]] == list("uatatu")
    for other in (studio.front_end("bob"), studio.front_end(thread="t2")):
        await other.say("Draw.")
        assert len(studio.chat.calls[-1].input["messages"]) == 3


async def test_a_retry_repeats_no_message_and_corrects_those_that_changed():
    studio = Studio([["Drawing.", draw()], ProviderError(kind="refused")])
    page = studio.front_end()
    assert await page.say("Draw.") == "PROVIDER_REFUSED"
    _, turn, result = page.messages.values()
    studio.chat.script[1] = finish(summary="A fox.")
    assert (await page.run(), page.said, len(page.messages)) == ("success", ["Drawing.", "A fox."], 4)
    assert "MESSAGES_SNAPSHOT" not in page.types

    result["content"], turn["toolCalls"][0]["function"]["arguments"] = "an earlier failure", '{"prompt": "a cat"}'
    assert (await page.run(), len(page.messages)) == ("success", 4)
    assert "earlier failure" not in str(page.messages) and "a cat" not in str(page.messages)


async def test_a_waiting_thread_takes_a_new_message_only_once_its_question_is_dismissed():
    studio = Studio([draw(), edit("image_1"), finish(summary="As you wish.")])
    page = studio.front_end()
    assert await page.say("Draw.") == "interrupt"
    assert await page.say("Never mind.") == "CONVERSATION_BUSY"
    assert (await page.answer(None, "cancelled"), page.said) == ("success", ["As you wish."])
    assert len(studio.fakes.calls) == 1


async def test_a_meta_offers_its_media_and_dismissing_its_question_cancels_it():
    studio = Studio()
    page = studio.front_end(pattern_id="meta_pick")
    assert await page.say("Go.", forwardedProps={"input": {"topic": "owls"}}) == "interrupt"
    assert page.interrupt["message"] == "Which owls?" and page.types.count("STEP_FINISHED") == 2
    for value, url in page.interrupt["metadata"]["media"].items():
        jsonschema.validate({"chosen": value}, page.interrupt["responseSchema"])
        assert (await page.client.get(url)).status_code == 200
    followed = await page.client.get(f"/jobs/{page.events[1]['value']['id']}/ag-ui")
    assert [checked(event) async for _, event in events_of(followed)][-1]["outcome"] == page.events[-1]["outcome"]
    dismissal = [{"interruptId": page.interrupt["id"], "status": "cancelled"}]
    assert await page.run(resume=dismissal) == "cancelled"
    assert len(studio.fakes.calls) == 2 == len(page.interrupt["metadata"]["media"])


async def test_forms_and_custom_questions_are_interrupts():
    studio = Studio()
    page = studio.front_end(pattern_id="meta_survey")
    async with studio.runtime:
        assert await page.run() == "interrupt" and page.interrupt["expiresAt"].endswith("+00:00")
        assert not jsonschema.Draft202012Validator(page.interrupt["responseSchema"]).is_valid({"values": {"age": "x"}})
        assert await page.answer({"values": {"age": 4}}) == "interrupt"
        assert page.interrupt["metadata"] == {"kind": "sketch", "payload": [1], "media": {}}
        assert await page.answer("a line") == "success"
    assert page.events[-1]["result"] == {"topic": "{'age': 4} a line"}


async def test_an_older_client_gets_tool_results_as_text():
    page = Studio([draw(), finish()]).front_end()
    await page.say("Draw.", protocolVersion=None)
    assert [type(event["content"]) for event in page.events if event["type"] == "TOOL_CALL_RESULT"] == [str]


async def test_a_message_is_the_text_of_a_pattern_that_has_no_prompt():
    studio = Studio()
    page = studio.front_end(pattern_id="text-to-speech")
    assert await page.say("Hello.") == "success" and page.said[0].startswith("[audio](http://localhost/assets/")
    assert studio.fakes.calls[0].input["text"] == "Hello."


def with_picture(type, value):
    source = {"type": type, "value": value, "mimeType": "image/png"}
    return [{"type": "text", "text": "Warmer."}, {"type": "image", "source": source}]


async def test_attachments_are_inline_or_the_sessions_own_uploads():
    studio = Studio(reply=finish("image_1"))
    page = studio.front_end()
    assert await page.say(with_picture("data", base64.b64encode(PNG).decode())) == "success"
    id = page.events[-1]["result"]["assets"][0]["assetId"]
    assert (await page.client.get(f"/assets/{id}")).content == PNG
    editor = studio.front_end(pattern_id="image-to-image")
    assert await editor.say(with_picture("url", f"/assets/{id}")) == "success"
    assert studio.fakes.calls[0].assets[0].asset_id == id

    for content, refused in [
        (with_picture("url", f"/assets/{id}"), (404, "ASSET_NOT_FOUND")),
        (f"Show me {id}.", (404, "ASSET_NOT_FOUND")),
        (with_picture("url", "https://example.test/fox.png"), (400, "UPLOAD_INVALID")),
        (with_picture("data", "not base64"), (400, "UPLOAD_INVALID")),
        ("", (422, "INPUT_VALIDATION_FAILED")),
    ]:
        bob = studio.front_end("bob")
        bob.write(content)
        assert refusal(await bob.client.post(bob.url, json=bob.body())) == refused
    assert ok(await bob.client.get("/jobs"))["jobs"] == []


@pytest.mark.parametrize(
    ("url", "headers", "refused"),
    [
        ("/ag-ui/meta_internal", {}, (404, "PATTERN_NOT_REGISTERED")),
        ("/ag-ui/text-to-image", {"sec-fetch-site": "cross-site"}, (403, "ORIGIN_REFUSED")),
    ],
)
async def test_the_routers_checks_apply(ada, url, headers, refused):
    page = FrontEnd(ada)
    page.write("A fox.")
    assert refusal(await ada.post(url, json=page.body(), headers=headers)) == refused
