"""Running an agent's job, from the initial checks to its output. Like a meta, the loop runs in a `Replayer`."""

from functools import partial
from typing import Any

from orchestral_core import (
    AgentEnvelope,
    AgentPattern,
    AgentUsage,
    ChatMessage,
    ExecutionContext,
    FinishFacts,
    InputError,
    OrchestralError,
    OutputError,
    RegistryError,
    build_finish_descriptor,
    validate,
)
from orchestral_core._internal import (
    describe_issues,
    issues_of,
    kind_of_id,
    load_json,
    now_ms,
    storable,
    to_job_error,
)

from .._base.outputs import accept_output, assets_of
from .._base.records import AGENT_ENVELOPE
from .._base.requests import ValidatedRequest
from .._base.routing import resolve_context
from .._base.validation import ValidatedJson
from .._replay.context import run_compose
from .._replay.replayer import Replayer
from .._state.job import RunningJob
from ._bridged_handles import handles_of_run
from ._catalog import Catalog
from ._custom_loop import CustomLoop
from ._guards import ToolScope, allowlist_of, reach_of
from ._host_tools import descriptor_of
from ._limits import UsageMeter
from ._loop import BuiltinLoop, chat_pattern_for
from ._setup import SETUP_ID, RunSetup, earlier_setup, set_up
from ._state import AgentState
from ._transcript import Transcript

_IS_ANNOUNCED = "agent-started"


async def run_agent(
    job: RunningJob, request: ValidatedRequest, agent: AgentPattern[Any, Any], visited: tuple[str, ...]
) -> ValidatedJson:
    runner = _AgentRunner(Replayer(job, request, visited), agent)
    await runner.check()
    return await runner.play()


def check_nested_meta(job: RunningJob, request: ValidatedRequest) -> None:
    """Check a meta that runs below an agent against the agent's allowlist, now that its input is known."""
    above = job.parent
    while above is not None and getattr(above.request.pattern, "planned_dispatches", None) is not None:
        above = above.parent
    if above is None or above is job.parent or not isinstance(agent := above.request.pattern, AgentPattern):
        return
    scope = ToolScope(allowlist_of(agent), (*above.ancestors, agent.id))
    if no := scope.judge(request.pattern.id, reach_of(job.tree.config.registry, request.pattern, request.input)):
        raise OrchestralError(no.message, code=no.code, details={"via": no.via, **no.facts})


class _AgentRunner:
    """Runs one agent job: checks the request, sets up the tools, and runs the built-in loop or the host's."""

    def __init__(self, replayer: Replayer, agent: AgentPattern[Any, Any]) -> None:
        self._replayer = replayer
        self._agent = agent
        self._job = replayer.job
        self._config = replayer.config
        self._impl = replayer.config.agent_run_impl
        self._scope = ToolScope(allowlist_of(agent), replayer.visited)
        self._prompt = load_json(replayer.request.input_json).get("prompt")
        self._transcript = Transcript(replayer.job, replays=self._impl is None)
        self._meter = UsageMeter(replayer.job, agent.loop.limits)
        self._state: AgentState | None = None

    async def check(self) -> None:
        agent, config, scope = self._agent, self._config, self._scope
        if self._impl is None and not self._job.entries:
            wishes, chat = await resolve_context(config, self._replayer.request), chat_pattern_for(agent)
            if not config.router.check_satisfiable(chat.id, chat.primary.model_tags, wishes).ok:
                tags = f" with the tags {list(agent.loop.model_tags)}" if agent.loop.model_tags else ""
                message = f'{agent.id} has no model for "chat"{tags}. Add one to models=, or pass agent_run_impl=.'
                raise OrchestralError(message, code="AGENT_RUN_IMPL_NOT_INJECTED")
        agents = [id for id in scope.chain if kind_of_id(id) == "agent"]
        if len(agents) > config.max_agent_depth:
            message = f"agents are nested {len(agents)} deep ({' > '.join(agents)}). Raise max_agent_depth."
            raise OrchestralError(message, code="AGENT_DEPTH_EXCEEDED")
        if missing := [id for id in allowlist_of(agent) if not scope.blocks(id) and id not in config.registry]:
            message = (
                f"{agent.id} lists patterns that are not registered: {', '.join(missing)}. "
                "Register them, or remove them from tool_pattern_ids."
            )
            raise RegistryError(message, code="AGENT_TOOL_PATTERN_NOT_REGISTERED", details={"patternIds": missing})
        if not (isinstance(self._prompt, str) and self._prompt):
            raise InputError(f"{agent.id} was given no task. Put it in input.prompt.", code="AGENT_SEED_PROMPT_MISSING")

    async def play(self) -> ValidatedJson:
        job = self._job
        if self._replayer.request.spec.resume_from_run_id:
            await self._transcript.load()
        if not job.recall(_IS_ANNOUNCED):
            self._announce("job:agent-started")
        try:
            output = await accept_output(self._config, self._agent, await run_compose(self._replayer, self._compose))
        except Exception as error:
            await self._close(error := self._meter.explain(error))
            raise error from error.__cause__
        await self._close(None)
        return output

    async def _compose(self, _: Any, ctx: ExecutionContext) -> Any:
        replayer, agent, transcript = self._replayer, self._agent, self._transcript
        catalog = Catalog(self._config, self._scope, "agent-loop", any_name=self._impl is not None)
        tools = catalog.descriptors + [descriptor_of(tool) for tool in agent.loop.tools]
        tools += [build_finish_descriptor(agent.finish.inputs)] if agent.finish else []
        begin = partial(set_up, replayer, ctx, agent, transcript, tools, earlier_setup(replayer))
        setup = await ctx.compute(SETUP_ID, begin, returns=RunSetup)
        transcript.run_id = setup.run_id
        if setup.job_id != replayer.job.row.id:
            await ctx.compute(f"join:{replayer.job.row.id}", transcript.join)
        texts = filter(None, (setup.announcement, self._prompt))
        transcript.messages += [ChatMessage(role="user", content=text) for text in texts]
        messages = transcript.history(setup.history_end) + transcript.messages
        self._state = state = AgentState(
            agent=agent,
            replayer=replayer,
            ctx=ctx,
            catalog=catalog,
            tools=tools,
            handles=handles_of_run(replayer, setup.run_id),
            meter=self._meter,
            transcript=transcript,
            streams=self._impl is None,
            first_handles=setup.first_handles,
            superseded_handles=transcript.superseded_handles(setup.history_end),
        )
        if self._impl is None:
            await BuiltinLoop(state, setup.system, messages, setup.setting).run(partial(_output_of, state))
            return _output_of(state, state.text)
        try:
            await CustomLoop(state, setup.system, messages).run(self._impl)
        except Exception as error:
            if state.finish is None or ctx.signal.cancelled:
                raise
            state.meter.tokens = 0
            try:
                return _output_of(state, "")
            except OrchestralError:
                raise error from error.__cause__
        return _output_of(state, state.text)

    async def _close(self, error: Exception | None) -> None:
        job, state, transcript = self._job, self._state, self._transcript
        failure = error and self._config.redactor.error(to_job_error(error))
        self._announce("job:agent-ended", code=failure.code if failure else None)
        if state is None:
            return
        await job.tree.recorder.flush()
        await transcript.flush()
        if failure:
            # A call that ended after the loop did has no handle, but was paid for all the same.
            steps = (
                record.value for record in self._replayer.records.values() if record.kind == "step" and record.value
            )
            late = [asset["assetId"] for value in steps for asset in assets_of(load_json(value))]
            job.produced = [record.asset_id for record in await state.handles.records()] + late
        envelope = AgentEnvelope(
            pattern_id=self._agent.id,
            status="errored" if failure else "completed",
            text=self._config.redactor.text(state.text),
            total_tool_use_count=state.successes,
            total_duration_ms=now_ms() - job.row.created_at,
            run_id=transcript.run_id,
            transcript_id=transcript.id,
            usage=_usage_of(state),
            error_message=failure.message if failure else None,
        )
        job.remember(AGENT_ENVELOPE, envelope)

    def _announce(self, type: str, **fields: Any) -> None:
        job = self._job
        if job.audience_id != job.row.id and self._impl is None:
            fields |= {"path": job.path.name, "patternId": self._agent.id, "childJobId": job.row.id}
            job.remember(_IS_ANNOUNCED, True)
            job.emit_to_audience(type, **fields)


def _usage_of(state: AgentState) -> AgentUsage | None:
    return AgentUsage(total_tokens=state.meter.tokens) if state.meter.tokens else None


def _output_of(state: AgentState, text: str) -> Any:
    agent, extract = state.agent, state.agent.loop.output_extractor
    if extract is None and state.finish is None:
        message = f"{agent.id} stopped without finishing. Resume the job, or use a model that is better at tools."
        raise OutputError(message, code="AGENT_INCOMPLETE")
    try:
        if extract is not None:
            output = extract(text)
        else:
            assert agent.finish is not None and state.finish is not None
            payload, deliverables = state.finish
            facts = FinishFacts(step_count=state.meter.turns, deliverables=deliverables, usage=_usage_of(state))
            output = agent.finish.compose(payload, facts)
    except Exception as error:
        message = f"building the output of {agent.id} raised {type(error).__name__}: {error}"
        raise OutputError(message, code="AGENT_FINISH_COMPOSE_THREW") from error
    try:
        return validate(agent.outputs, output)
    except ValueError as error:
        issues = issues_of(error)
        message = f"the output of {agent.id} does not match its schema ({describe_issues(issues)})."
        details = {"issues": issues, "rawOutput": storable(output)}
        raise OutputError(message, code="AGENT_OUTPUT_COMPOSE_MISMATCH", details=details) from None
