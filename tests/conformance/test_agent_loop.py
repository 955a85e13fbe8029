import json
import re

from orchestral_core import OrchestralError, silent_diagnostics_logger, to_json
from orchestral_runtime import InlineRuntime
from tests.conformance.compare import assert_matches, each_case
from tests.conformance.fixtures import MockModel, fixture_registry


class ScriptedLoop:
    def __init__(self, entries):
        self.runs = []
        self._entries = {entry["id"]: entry for entry in entries}

    async def run(self, run):
        entry, results = self._entries[run.pattern_id], []
        names, roles = [tool.name for tool in run.tools], [message.role for message in run.messages]
        self.runs.append({"patternId": run.pattern_id, "tools": names, "seedRoles": roles, "results": results})
        for index, call in enumerate(entry.get("calls", ())):
            results.append(await run.on_tool_call(call["name"], call.get("input"), f"call-{index}"))
            await run.on_step_finish({"stepIndex": index, "toolCalls": [call], "text": ""})
        if entry.get("crash"):
            raise OrchestralError("the loop crashed", code="LOOP_CRASH")
        return {"text": entry.get("finalText", "")}


class Model(MockModel):
    async def call(self, input, ctx):
        ctx.root_job_id = self.top_job_id
        return await super().call(input, ctx)


@each_case("agent-loop")
async def test_agent_loop(given, expect):
    model, loop = Model(given), ScriptedLoop(given["patterns"])
    async with InlineRuntime(
        registry=fixture_registry(given["patterns"]),
        router=model.router,
        agent_run_impl=loop,
        pattern_search=bool(given.get("search")),
        logger=silent_diagnostics_logger,
        on_job_created=lambda id, spec: vars(model).setdefault("top_job_id", id),
        **({"max_agent_depth": given["maxAgentDepth"]} if "maxAgentDepth" in given else {}),
    ) as runtime:
        model.runtime = runtime
        input = given.get("input", {"description": "job", "prompt": "go"})
        spec = {"patternId": "agent_a", "sessionId": "s", "input": input, "assets": given.get("assets")}
        job = await runtime.submit_job(spec)
        events = [
            event async for event in runtime.events(job.id) if event.type not in ("job:submitted", "job:progress")
        ]
        envelope = await runtime.get_agent_envelope(job.id)

    seen = {"loops": loop.runs, "calls": model.take_calls(), "events": events, "envelope": envelope}
    assert_matches(to_json(job) | seen, expect)
    shown = json.dumps([run["results"] for run in loop.runs])
    assert "cdn.example" not in shown
    assert not re.search(r"\bid-", shown)
