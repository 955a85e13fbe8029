"""Setting up a run: its system prompt, its assets and its place in a conversation. This is recorded once."""

from collections.abc import Sequence
from functools import partial
from typing import Any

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
from orchestral_core._internal import Maybe, dump_json, load_json, resolved

from .._base.captures import complete_draw_fingerprint
from .._base.keys import canonical, digest
from .._replay.replayer import Replayer, Result
from ._bridged_handles import BridgedHandles, handles_of_run
from ._handles import HandleTable
from ._transcript import Transcript

SETUP_ID = "seed"
# What a system prompt can read from its `ctx` that may differ between two submits of one request.
_CHANGEABLE = frozenset(DispatchContext.__annotations__) - {"session_id", "provider_options"}


class RunSetup(WireModel):
    job_id: str
    """The job that began the run. A resume inherits this setup but has a different id."""
    run_id: str
    system: str
    setting: str
    """A hash of the version, the tools and the chosen model, so that no turn is inherited after they have changed."""
    history_end: int
    announcement: Maybe[str] = None
    system_draw: Maybe[str] = None
    """If the system prompt is a draw, a hash of its code and of its input."""
    first_handles: Maybe[int] = None
    """How many handles existed before the first turn."""


def _setting_of(replayer: Replayer, agent: AgentPattern[Any, Any], tools: Sequence[ToolDescriptor]) -> str:
    spec, setting = replayer.request.spec, [agent.version, list(tools), list(agent.loop.model_tags)]
    if replayer.job.parent is not None and (spec.model or spec.provider_options):
        # Unlike a root job, a step inherits the record of one that asked for something else.
        setting.append(canonical([spec.model, spec.provider_options]))
    return digest(dump_json(setting))


def earlier_setup(replayer: Replayer) -> RunSetup | None:
    """Return the setup that a resubmit is about to replace."""
    if replayer.tree.resume.resubmits is None:
        return None
    seed = replayer.find("compute", digest(SETUP_ID))
    return replayer.value_of(Result(seed), RunSetup) if seed and seed.lapsed and seed.value else None


async def set_up(
    replayer: Replayer,
    ctx: ExecutionContext,
    agent: AgentPattern[Any, Any],
    transcript: Transcript,
    tools: Sequence[ToolDescriptor],
    earlier: RunSetup | None,
) -> RunSetup:
    """Set up a run. A resubmit keeps what would otherwise differ only because of the clock or of the earlier try."""
    if replayer.request.spec.resume_from_run_id:
        await transcript.join()
    handles, draw = handles_of_run(replayer, transcript.run_id), _draw_of(replayer, agent)
    kept = earlier.system if earlier and draw and draw == earlier.system_draw else None
    setup = RunSetup(
        job_id=replayer.job.row.id,
        run_id=transcript.run_id,
        system=kept or await _system_prompt(replayer, agent),
        setting=_setting_of(replayer, agent, tools),
        history_end=transcript.end,
        announcement=await _enter_assets(replayer, ctx, agent, handles),
        system_draw=draw,
        first_handles=None if isinstance(handles, BridgedHandles) else len(await handles.records()),
    )
    if (
        earlier is not None
        and (earlier.run_id, earlier.announcement) == (setup.run_id, setup.announcement)
        and transcript.history(earlier.history_end) == transcript.history(setup.history_end)
    ):
        setup.first_handles = earlier.first_handles
    return setup


def _draw_of(replayer: Replayer, agent: AgentPattern[Any, Any]) -> str | None:
    if isinstance(system := agent.loop.system, str):
        return None
    readable: list[Any] = [replayer.request.input, replayer.request.spec.provider_options]  # through its arguments
    return complete_draw_fingerprint(partial(system, *readable), unhashed=_CHANGEABLE)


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
    for record in inherited:
        await handles.enter(record.asset_id, record.modality, record.origin, record.batch_id, record.label)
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
