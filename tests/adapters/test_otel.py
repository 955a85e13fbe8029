import asyncio
import json
from collections import Counter
from contextlib import contextmanager

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions
from opentelemetry.trace import SpanKind, StatusCode

from orchestral_adapters.fake import HANG, fake_model, fake_models
from orchestral_adapters.otel import OtelTracer
from orchestral_core import DispatchResult, Policy, ProviderError, model, parallel
from orchestral_patterns import atomic_patterns
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.agents.helpers import Harness, draw, finish
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, until

PROMPT, KEY = "a private prompt", "sk-very-secret-key"


class Traces:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.own = self.provider.get_tracer("host")

    def runtime(self, *parts, capture_content=False, **options):
        tracer = OtelTracer(self.provider, capture_content=capture_content)
        return make_runtime(*parts, *atomic_patterns(), tracer=tracer, **options)

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    @property
    def calls(self):
        return [span for span in self.spans if span.kind is SpanKind.CLIENT]

    @property
    def paths(self):
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            name = span.attributes.get("orchestral.step", span.name)
            return f"{path(by_id[span.parent.span_id])} > {name}" if span.parent else name

        return sorted(map(path, self.spans))

    @property
    def text(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def traces():
    return Traces()


async def test_parallel_and_nested_steps_have_their_own_parents(traces):
    @recipe("meta_inner")
    async def inner(ctx, text):
        return await said(ctx, text, step_id="deep")

    @recipe()
    async def outer(ctx, text):
        await parallel(said(ctx, "a", step_id="a"), ctx.step(inner, {"text": "b"}, step_id="b"))
        with traces.own.start_as_current_span("mine"):
            return await said(ctx, "c", step_id="c")

    with traces.own.start_as_current_span("request"):
        job = await traces.runtime(Provider(), inner, outer).submit_job(request(outer))

    root, call = "request > invoke_workflow meta_test", " > generate_content one"
    steps = [f"{root} > a", f"{root} > b > b/deep", f"{root} > mine > c"]
    others = ["request", root, f"{root} > b", f"{root} > mine"]
    assert traces.paths == sorted([*others, *steps, *(step + call for step in steps)])
    assert {span.attributes["orchestral.root_job.id"] for span in traces.calls} == {job.id}


async def test_jobs_that_run_at_once_are_separate_traces(traces):
    @recipe()
    async def twice(ctx, text):
        return [await said(ctx, text), await said(ctx, f"{text} again")]

    runtime = traces.runtime(Provider(), twice)
    await asyncio.gather(*(runtime.submit_job(request(twice, str(n))) for n in range(10)))
    pairs = Counter((span.context.trace_id, span.attributes["orchestral.root_job.id"]) for span in traces.spans)
    assert list(pairs.values()) == [5] * 10
    assert len({trace for trace, _ in pairs}) == 10


async def test_an_adapters_own_spans_nest_in_its_call_from_a_thread_too(traces):
    @model("acme:write", "text-generation")
    def write(input, ctx):
        with traces.own.start_as_current_span("POST"):
            return "words"

    await traces.runtime(write).run("text-generation", {"prompt": PROMPT})
    assert traces.paths[-1] == "job text-generation > chat write > POST"


async def test_an_agents_turns_and_tools_nest_in_it(traces):
    studio = Harness([draw(), finish("image_1")], tracer=OtelTracer(traces.provider, capture_content=True))
    assert (await studio.run()).status == "done"

    names = {span.context.span_id: span.name for span in traces.spans}
    assert Counter((span.parent and names[span.parent.span_id], span.name) for span in traces.spans) == {
        (None, "invoke_agent agent_artist"): 1,
        ("invoke_agent agent_artist", "step chat"): 2,
        ("step chat", "chat chat"): 2,
        ("invoke_agent agent_artist", "execute_tool text-to-image"): 1,
        ("execute_tool text-to-image", "generate_content text-to-image"): 1,
    }
    history = json.loads(traces.calls[-1].attributes["gen_ai.input.messages"])
    assert [message["parts"][-1]["type"] for message in history[-2:]] == ["tool_call", "tool_call_response"]


async def test_a_call_follows_the_conventions(traces):
    def reply(input, ctx):
        ctx.request_id = "req-7"
        envelope = {"cost": 0.02, "latencyMs": 1, "model": "m", "provider": "gemini", "modality": "text"}
        usage = {"inputTokens": 11, "outputTokens": 5}
        return DispatchResult({**envelope, "text": "{}", "usage": usage, "finishReason": "length"})

    runtime = traces.runtime(fake_model("text-generation", id="gemini:flash", reply=reply))
    await runtime.run("text-generation", {"prompt": PROMPT, "maxOutputTokens": 5, "responseFormat": "json"})

    (call,) = traces.calls
    assert (call.name, call.status.status_code) == ("chat flash", StatusCode.UNSET)
    assert {name: value for name, value in call.attributes.items() if name.startswith("gen_ai.")} == {
        conventions.GEN_AI_OPERATION_NAME: "chat",
        conventions.GEN_AI_PROVIDER_NAME: "gcp.gemini",
        conventions.GEN_AI_REQUEST_MODEL: "flash",
        conventions.GEN_AI_OUTPUT_TYPE: "json",
        conventions.GEN_AI_REQUEST_MAX_TOKENS: 5,
        conventions.GEN_AI_REQUEST_TEMPERATURE: 0.7,
        conventions.GEN_AI_RESPONSE_ID: "req-7",
        conventions.GEN_AI_RESPONSE_FINISH_REASONS: ("length",),
        conventions.GEN_AI_USAGE_INPUT_TOKENS: 11,
        conventions.GEN_AI_USAGE_OUTPUT_TOKENS: 5,
    }
    assert call.attributes["orchestral.call.cost_usd"] == 0.02


async def test_each_entry_of_the_ledger_is_one_span(traces):
    busy = fake_model("text-to-image", id="a:1", script=[ProviderError(kind=k) for k in ("transient", "unusable")])
    runtime = traces.runtime(busy, fake_model("text-to-image", id="b:2", cost=0.04))
    job = await runtime.submit_job({"pattern_id": "text-to-image", "input": {"prompt": PROMPT}})

    assert [(span.name, span.attributes.get("error.type")) for span in traces.calls] == [
        ("generate_content 1", "PROVIDER_TRANSIENT"),
        ("generate_content 1", "PROVIDER_UNUSABLE"),
        ("generate_content 2", None),
    ]
    traced = {span.attributes["orchestral.call.id"]: span.attributes["orchestral.call.status"] for span in traces.calls}
    assert traced == {entry.id: entry.status for entry in (await runtime.spend(job.id)).entries}
    assert traces.spans[-1].status.status_code is StatusCode.UNSET


@pytest.mark.parametrize("capture_content", [False, True])
async def test_content_is_opt_in_and_secrets_never_show(traces, capture_content):
    script = [RuntimeError(f"{KEY} may not ask {PROMPT}"), f"a private reply {KEY}"]
    runtime = traces.runtime(
        fake_model("text-generation", script=script), policy=Policy(secrets=[KEY]), capture_content=capture_content
    )
    spec = {"pattern_id": "text-generation", "input": {"prompt": f"{PROMPT} {KEY}"}, "session_id": "private@x.test"}
    assert [(await runtime.submit_job(spec)).status for _ in script] == ["error", "done"]

    assert [span.status.status_code for span in traces.spans[:2]] == [StatusCode.ERROR] * 2
    assert KEY not in traces.text
    assert ("private" in traces.text) == capture_content
    if capture_content:
        (asked,) = json.loads(traces.calls[1].attributes["gen_ai.input.messages"])
        assert asked == {"role": "user", "parts": [{"type": "text", "content": f"{PROMPT} [redacted]"}]}
        assert "a private reply" in traces.calls[1].attributes["gen_ai.output.messages"]


async def test_a_replay_repeats_no_step_and_no_call(traces, tmp_path):
    @recipe()
    async def asking(ctx, text):
        await said(ctx, "before", step_id="before")
        await ctx.ask_user.confirm("Go on?")
        return await said(ctx, "after", step_id="after")

    def restarted():
        return traces.runtime(Provider(), asking, store=SqliteJobStore(tmp_path / "jobs.db"), ask_user="park")

    async with restarted() as runtime:
        job = await runtime.submit_job(request(asking))
    async with restarted() as runtime:
        await runtime.answer(job.waiting[0].id, {"confirmed": True})
        assert (await runtime.wait_job(job.id)).status == "done"

    assert len(traces.calls) == 2
    assert [span.attributes["orchestral.step"] for span in traces.spans if span.name[:4] == "step"] == [
        "before",
        "after",
    ]
    stretches = [span for span in traces.spans if span.parent is None]
    facts = [(s.attributes["orchestral.job.continued"], s.attributes["orchestral.job.outcome"]) for s in stretches]
    assert facts == [(False, "unfinished"), (True, "done")]
    assert all(span.status.status_code is StatusCode.UNSET and not span.events for span in traces.spans)


async def test_a_finished_job_that_is_given_again_has_no_span(traces):
    runtime = traces.runtime(Provider())
    await runtime.submit_job(request())
    await runtime.submit_job(request())
    assert traces.paths == ["job test__say", "job test__say > generate_content one"]


async def test_a_cancel_ends_its_spans(traces):
    models = fake_models(scripts={"text-to-image": [HANG]})
    runtime = traces.runtime(*models)
    job = await runtime.start_job({"pattern_id": "text-to-image", "input": {"prompt": PROMPT}})
    await models["text-to-image"].wait_for_calls()
    await runtime.cancel_job(job.id)
    await until(lambda: len(traces.spans) == 2)
    assert traces.spans[0].attributes["orchestral.call.status"] == "uncertain"
    assert traces.spans[1].attributes["orchestral.job.outcome"] == "cancelled"


async def test_a_broken_tracer_loses_no_work():
    class Broken:
        def job(self, trace):
            raise RuntimeError

        @contextmanager
        def call(self, trace):
            yield
            raise RuntimeError

    provider = Provider()
    assert (await make_runtime(provider, tracer=Broken()).submit_job(request())).output["text"] == "x!1"
