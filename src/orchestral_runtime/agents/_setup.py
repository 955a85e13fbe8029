"""Setting up a run: its system prompt, its assets and its place in a conversation. This is recorded once."""

from collections.abc import Sequence
from inspect import isroutine
from typing import Any
from weakref import WeakKeyDictionary

from orchestral_core import (
    AgentPattern,
    AssetNeed,
    AssetRecord,
    DispatchContext,
    ExecutionContext,
    ToolDescriptor,
    WireModel,
    from_asset_uri,
)
from orchestral_core._internal import Maybe, dump_json, load_json, resolved, validate_text

from .._base.captures import draw_fingerprint
from .._base.keys import canonical, digest, join_path
from .._base.provenance import ONLY_FAKES, is_outdated
from .._replay.replayer import Replayer
from ._bridged_handles import BridgedHandles, handles_of_run
from ._guards import allowlist_of
from ._handles import HandleTable
from ._transcript import Transcript

SETUP_ID = "seed"


class RunSetup(WireModel):
    job_id: str
    """The job that began the run. A resume inherits this setup but has a different id."""
    run_id: str
    system: str
    setting: str
    """A hash of the version, the tools and the chosen model, so that no turn is inherited after they have changed."""
    history_end: int
    announcement: Maybe[str] = None
    rules: Maybe[str] = None
    """See `rules_of`."""
    first_handles: Maybe[int] = None
    """How many handles existed before the first turn."""


_definitions: WeakKeyDictionary[AgentPattern[Any, Any], list[Any]] = WeakKeyDictionary()


def _setting_of(replayer: Replayer, agent: AgentPattern[Any, Any], tools: Sequence[ToolDescriptor]) -> str:
    spec, setting = replayer.request.spec, [agent.version, list(tools), list(agent.loop.model_tags)]
    if replayer.job.parent is not None and (spec.model or spec.provider_options):
        # Unlike a root job, a step inherits the record of one that asked for something else.
        setting.append(canonical([spec.model, spec.provider_options]))
    return digest(dump_json(setting))


def rules_of(replayer: Replayer, agent: AgentPattern[Any, Any], tools: Sequence[ToolDescriptor]) -> str:
    """Return a hash that changes when a deploy changes the agent's prompt, its tools or its gates."""
    if agent not in _definitions:
        _definitions[agent] = [
            part if isinstance(part, str) else draw_fingerprint(part, keep=True, reads_objects=not isroutine(part))
            for part in (agent.loop.system, *agent.loop.gates)
        ]
    return digest(dump_json([_setting_of(replayer, agent, tools), _definitions[agent], [*allowlist_of(agent)]]))[:16]


async def keep_earlier_run(replayer: Replayer, transcript: Transcript, rules: str) -> None:
    """Let a resubmit show the model what the failed job showed it, unless the agent or the conversation has changed.

    Otherwise its computes would run again, and a clock in the system prompt, a running cost in a gate's reason or a
    renumbered handle would make every later turn new work.
    """
    job, computes = replayer.job, [record for record in replayer.records.values() if record.kind == "compute"]
    seed = next((record for record in computes if record.name == join_path(job.path.name, SETUP_ID)), None)
    if seed is None or seed.value is None or not (seed.lapsed and replayer.tree.resume.resubmits):
        return
    setup: RunSetup = validate_text(RunSetup, replayer.config.redactor.unseal(seed.value))
    if setup.rules != rules or transcript.history(setup.history_end) != transcript.history(transcript.end):
        return
    for record in replayer.records.values():
        if await is_outdated(replayer.config, record.made_with or {}, None, ONLY_FAKES):
            return  # a fake's assets must not keep their handles
    if setup.run_id != (run_id := transcript.run_id):  # a first message starts a run under its own id
        if isinstance(handles := handles_of_run(replayer, run_id), BridgedHandles):
            return
        await handles.copy(await handles_of_run(replayer, setup.run_id).records())
        setup.job_id = setup.run_id = run_id
        seed.value = replayer.config.redactor.seal(dump_json(setup))
    for record in computes:
        record.lapsed = False
        replayer.save(record)


async def set_up(
    replayer: Replayer,
    ctx: ExecutionContext,
    agent: AgentPattern[Any, Any],
    transcript: Transcript,
    tools: Sequence[ToolDescriptor],
    rules: str,
) -> RunSetup:
    if replayer.request.spec.resume_from_run_id:
        await transcript.join()
    handles = handles_of_run(replayer, transcript.run_id)
    return RunSetup(
        job_id=replayer.job.row.id,
        run_id=transcript.run_id,
        system=await _system_prompt(replayer, agent),
        setting=_setting_of(replayer, agent, tools),
        history_end=transcript.end,
        announcement=await _enter_assets(replayer, ctx, agent, handles),
        rules=rules,
        first_handles=None if isinstance(handles, BridgedHandles) else len(await handles.records()),
    )


async def _system_prompt(replayer: Replayer, agent: AgentPattern[Any, Any]) -> str:
    if isinstance(agent.loop.system, str):
        return agent.loop.system
    ctx: DispatchContext = replayer.job.dispatch_context(replayer.request.spec)
    ctx.assets = ()
    return await resolved(agent.loop.system(replayer.request.input, ctx))


async def _enter_assets(
    replayer: Replayer, ctx: ExecutionContext, agent: AgentPattern[Any, Any], handles: HandleTable
) -> str | None:
    """Record any inherited session assets, then the job's own as one batch. Return a message that lists them."""
    given, named = list(ctx.assets), load_json(replayer.request.input_json).get("references")
    if named and isinstance(named, dict) and not given:
        given = await ctx.resolve_references(named, agent.asset_needs or await _slots_for(replayer, named))
    if isinstance(handles, BridgedHandles):
        parent = ctx.session_id if agent.loop.inherit_parent_assets else None
        announcement = handles.bridge.build_seed_announcement(
            handles.context_id, session_id=ctx.session_id, passed_in=given, inherit_from_context_id=parent
        )
        return await resolved(announcement) or None
    inherited = []
    if agent.loop.inherit_parent_assets and ctx.session_id:
        inherited = await HandleTable(replayer.config.store, ctx.session_id, replayer.tree.recorder.read).records()
    await handles.copy(inherited)
    for ref in given:
        # The run assigns its own handles, but the task may refer to the caller's.
        label = ref.handle and f"called {ref.handle} in the task"
        await handles.enter(ref.asset_id, ref.modality, "upload", replayer.job.row.id, label)
    ids = {each.asset_id for each in inherited} | {each.asset_id for each in given}
    return _announcement([record for record in await handles.records() if record.asset_id in ids]) if ids else None


async def _slots_for(replayer: Replayer, references: dict[str, Any]) -> list[AssetNeed]:
    """Invent slots for an agent that declares none. Each takes the modality of its first handle."""
    spec = replayer.request.spec
    context_id = spec.asset_context_id or spec.session_id or ""
    index = await HandleTable(replayer.config.store, context_id, replayer.tree.recorder.read).index()
    slots = []
    for slot, named in references.items():
        first = index.resolve(from_asset_uri(str(named[0] if isinstance(named, list) and named else named)))
        slots.append(AssetNeed(slot=slot, modality=first.modality if first else "other", cardinality="array"))
    return slots


def _announcement(records: Sequence[AssetRecord]) -> str | None:
    if not records:
        return None
    # As JSON with "<" escaped, a label can neither close the block nor start a line of its own.
    shown = (record.model_dump(include={"handle", "modality", "label"}) for record in records)
    lines = "\n".join(dump_json(each).replace("<", "\\u003c") for each in shown)
    return f"<available-assets>\n{lines}\n</available-assets>"
