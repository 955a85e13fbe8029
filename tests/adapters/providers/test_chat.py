"""The `chat` capability of the OpenAI and Gemini adapters, under a real agent."""

import json

import pytest
from google.genai import types as gemini_types
from openai.types.chat import ChatCompletionChunk, CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from orchestral_adapters.gemini import gemini_model
from orchestral_adapters.openai import openai_model
from orchestral_core import tool
from tests.adapters.mocks.blocking import GeminiMock, OpenAIMock, completion, message, response
from tests.adapters.mocks.server import KEY, Reply, route
from tests.runtime.agents.helpers import Harness, agent, task

TEXT = "Un caf\u00e9\u2028two"
DONE = {"summary": "Done."}


class StreamingGemini(GeminiMock):
    @route("POST", r"/v1beta/models/[^/]+:streamGenerateContent", "order")
    def stream(self, request):
        return parts([{"functionCall": {"name": "complete_task", "args": DONE}}])


def stream(*events, end=b""):
    """Sent three bytes at a time, so that lines and characters are split."""
    data = b"".join(
        b"data: %b\r\n\r\n" % json.dumps(event, ensure_ascii=False).encode(errors="backslashreplace")
        for event in events
    )
    data = b": keep-alive\n\n" + data + end
    return Reply(
        lambda: (data[at : at + 3] for at in range(0, len(data), 3)), 200, {"Content-Type": "text/event-stream"}
    )


def deltas(*pieces, finish="tool_calls"):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = [*({"delta": piece} for piece in pieces), {"delta": {}, "finish_reason": finish}]
    events = [head | {"choices": [{"index": 0, **choice}]} for choice in choices]
    events.append(head | {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}})
    for event in events:
        ChatCompletionChunk.model_validate(event)
    return stream(*events, end=b"data: [DONE]\n\n")


def piece(index, arguments, id=None, name=None):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}


def parts(*chunks, finish="STOP"):
    events = [{"candidates": [{"content": {"role": "model", "parts": chunk}}]} for chunk in chunks]
    usage = {"promptTokenCount": 7, "candidatesTokenCount": 2, "thoughtsTokenCount": 1}
    events.append({"candidates": [{"finishReason": finish}], "usageMetadata": usage} if finish else {})
    for event in events:
        gemini_types.GenerateContentResponse.model_validate_json(json.dumps(event))
    return stream(*events)


@tool
async def double(n: int) -> int:
    """Twice a number."""
    return 2 * n


async def run_agent(mock, **options):
    factory = openai_model if isinstance(mock, OpenAIMock) else gemini_model
    model, events = factory("m", "chat", api_key=KEY, base_url=mock.url, **options), []
    async with Harness((), agent(tools=[double]), models=[model]).runtime as runtime:
        job = await runtime.start_job(task())
        runtime.subscribe(job.id, events.append)
        return await runtime.wait_job(job.id), events


def told(events, type, field):
    return [getattr(event, field) for event in events if event.type == type]


async def test_openai_streams_text_and_interleaved_calls():
    with OpenAIMock() as mock:
        calls = piece(0, '{"n"', "a", "double"), piece(1, '{"n": ', "b", "double"), piece(0, ": 4}")
        mock.next("order", deltas({"content": TEXT}, {"content": "!"}, *calls))
        mock.next("order", deltas(piece(0, json.dumps(DONE), "a", "complete_task")))
        job, events = await run_agent(mock)
    assert (job.status, told(events, "job:delta", "text")) == ("done", [TEXT, "!"])
    assert told(events, "job:usage", "total_tokens") == [10, 20]
    body = mock.seen("order")[1].json
    TypeAdapter(CompletionCreateParams).validate_python(body)
    system, _, asked, doubled, broken = body["messages"]
    assert (system["role"], body["stream"], asked["content"]) == ("system", True, TEXT + "!")
    assert [call["function"]["arguments"] for call in asked["tool_calls"]] == ['{"n": 4}', "{}"]
    assert doubled == {"role": "tool", "tool_call_id": "a", "content": "8"}
    assert json.loads(broken["content"])["code"] == "INVALID_INPUT"
    assert "$schema" not in json.dumps(body["tools"])


async def test_a_compatible_server_may_reuse_an_index_or_not_stream():
    call = {"id": "c", "type": "function", "function": {"name": "complete_task", "arguments": json.dumps(DONE)}}
    with OpenAIMock() as mock:
        mock.next("order", deltas(piece(0, '{"n": 1}', "a", "double"), piece(0, '{"n": 2}', "b", "double")))
        mock.next("order", completion(None, "tool_calls", tool_calls=[call]))
        job, events = await run_agent(mock)
    assert (job.status, told(events, "job:tool-result", "output")) == ("done", [2, 4, {"acknowledged": True}])


async def test_gemini_streams_text_and_gets_its_signatures_back():
    first, second = ({"functionCall": {"name": "double", "args": {"n": n}}} for n in (1, 2))
    with StreamingGemini() as mock:
        thought = {"text": "Hm.", "thought": True}
        mock.next("order", parts([thought, {"text": TEXT}], [first | {"thoughtSignature": "c2ln"}, second]))
        job, events = await run_agent(mock)
    assert (job.status, told(events, "job:delta", "text")) == ("done", [TEXT])
    assert told(events, "job:usage", "tokens") == [10, 10]
    request = mock.seen("order")[1]
    assert request.query == {"alt": "sse"}
    _, asked, answered = (gemini_types.Content.model_validate_json(json.dumps(it)) for it in request.json["contents"])
    assert [part.thought_signature for part in asked.parts] == [None, b"sig", None]
    assert [part.function_response.response for part in answered.parts] == [{"output": 2}, {"output": 4}]
    assert [part.function_response.id for part in answered.parts] == [part.function_call.id for part in asked.parts[1:]]
    declared = gemini_types.Tool.model_validate(request.json["tools"][0]).function_declarations
    assert declared[-2].parameters_json_schema["required"] == ["n"]


@pytest.mark.parametrize(
    ("server", "reply", "code"),
    [
        (OpenAIMock, deltas({"content": "A"}, finish=None), "CALL_OUTCOME_UNKNOWN"),
        (OpenAIMock, stream({"error": {"message": "overloaded"}}), "CALL_OUTCOME_UNKNOWN"),
        (OpenAIMock, stream(end=b'data: {"choi'), "CALL_OUTCOME_UNKNOWN"),
        (OpenAIMock, deltas({"refusal": "No."}, finish="stop"), "PROVIDER_REFUSED"),
        (OpenAIMock, deltas(piece(0, '{"n"', "a", "double"), finish="length"), "PROVIDER_RESULT_CUT"),
        (OpenAIMock, deltas({"content": "<think>Hm.</think>"}, finish="stop"), "PROVIDER_RESULT_EMPTY"),
        (StreamingGemini, parts([{"text": "A"}], finish="MAX_TOKENS"), "PROVIDER_RESULT_CUT"),
        (StreamingGemini, parts([{"text": "A"}], finish="MALFORMED_FUNCTION_CALL"), "PROVIDER_RESULT_CUT"),
        (StreamingGemini, parts(), "PROVIDER_RESULT_EMPTY"),
        (OpenAIMock, OpenAIMock.unknown_model, "PROVIDER_UNUSABLE"),
        (StreamingGemini, parts([{"text": "A"}], finish=None), "CALL_OUTCOME_UNKNOWN"),
        (StreamingGemini, parts([{"text": "A"}], finish="SAFETY"), "PROVIDER_REFUSED"),
        (StreamingGemini, stream({"promptFeedback": {"blockReason": "SAFETY"}}), "PROVIDER_REFUSED"),
        (StreamingGemini, GeminiMock.unknown_model, "PROVIDER_UNUSABLE"),
    ],
)
async def test_a_turn_that_goes_wrong_is_classed_and_not_ordered_again(server, reply, code):
    with server() as mock:
        mock.next("order", reply)
        job, _ = await run_agent(mock)
    assert (job.error.code, len(mock.seen("order"))) == (code, 1)


async def test_a_server_that_knows_no_stream_options_is_asked_without():
    with OpenAIMock() as mock:
        mock.next("order", Reply({"detail": [{"loc": ["body", "stream_options"], "type": "extra_forbidden"}]}, 422))
        mock.next("order", deltas(piece(0, json.dumps(DONE), "a", "complete_task")))
        job, _ = await run_agent(mock)
    assert (job.status, ["stream_options" in each.json for each in mock.requests]) == ("done", [True, False])


FINISH = deltas(piece(0, json.dumps(DONE), "z", "complete_task"))


async def test_thinking_is_not_shown_and_a_character_split_between_pieces_is_joined():
    texts = ["\n<th", "ink>Hm", "m.</th", "ink>\n", "\nA \ud83e", "\udd8a!"]
    with OpenAIMock() as mock:
        mock.next("order", deltas(*({"content": text} for text in texts), piece(0, '{"n": 1}', "a", "double")), FINISH)
        job, events = await run_agent(mock)
    assert (job.status, told(events, "job:delta", "text")) == ("done", ["A ", "\U0001f98a!"])
    assert mock.seen("order")[1].json["messages"][2]["content"] == "A \U0001f98a!"


async def test_a_compatible_server_gets_its_reasoning_back():
    call, signed = piece(0, '{"n": 1}', "a", "double"), {"google": {"thought_signature": "c2ln"}}
    call["tool_calls"][0]["extra_content"] = signed
    with OpenAIMock() as mock:
        thoughts = {"reasoning_content": "Double"}, {"reasoning_content": " it.", "reasoning_details": [{"data": "x"}]}
        mock.next("order", deltas(*thoughts, call), FINISH)
        await run_agent(mock)
    turn = mock.seen("order")[1].json["messages"][2]
    assert (turn["reasoning_content"], turn["reasoning_details"]) == ("Double it.", [{"data": "x"}])
    assert turn["tool_calls"][0]["extra_content"] == signed


async def test_the_responses_api_streams_and_gets_its_reasoning_back():
    def function(id, name, arguments):
        return {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": arguments}

    def turn(text, *output):
        end = {"type": "response.completed", "response": response(*output).body}
        return stream({"type": "response.output_text.delta", "delta": text}, end)

    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    output = [thought, message(TEXT, phase="commentary"), function("a", "double", '{"n": 4}')]
    with OpenAIMock() as mock:
        mock.next("order", turn(TEXT, *output), turn("", function("b", "complete_task", json.dumps(DONE))))
        job, events = await run_agent(mock, api="responses")
    assert (job.status, told(events, "job:delta", "text")) == ("done", [TEXT])
    assert told(events, "job:usage", "tokens") == [10, 10]
    body = mock.seen("order")[1].json
    assert body.keys() <= ResponseCreateParamsStreaming.__annotations__.keys()
    assert body["input"][2:] == [*output, {"type": "function_call_output", "call_id": "a", "output": "8"}]
    assert (body["store"], {tool["strict"] for tool in body["tools"]}) == (False, {False})
    assert "double" in [tool["name"] for tool in body["tools"]]


async def test_one_models_reasoning_is_not_sent_to_another():
    with OpenAIMock() as first, StreamingGemini() as second:
        first.next("order", deltas({"reasoning_content": "Private."}, piece(0, '{"n": 1}', "a", "double")))
        first.always("order", first.no_credit)
        models = [openai_model("m", "chat", api_key=KEY, base_url=first.url)]
        models.append(gemini_model("m", "chat", api_key=KEY, base_url=second.url))
        async with Harness((), agent(tools=[double]), models=models).runtime as runtime:
            assert (await runtime.submit_job(task())).status == "done"
    assert b"Private" not in second.seen("order")[0].body
