"""How a run begins: its prompt, its assets and its place in a conversation. All of it is recorded once."""

from __future__ import annotations

from collections.abc import Sequence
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

from .._base.keys import digest
from .._replay.replayer import Frame
from ._handles import Ledger
from ._transcript import Transcript


class Seed(WireModel):
    job_id: str
    """The job that began the run. A resume inherits the seed, and has another id."""
    run_id: str
    system: str
    setting: str
    """A hash of the version and the tools, so that a resubmit after they changed does not inherit the old turns."""
    history_end: int
    announcement: Maybe[str] = None


async def sow(
    frame: Frame,
    ctx: ExecutionContext,
    agent: AgentPattern[Any, Any],
    transcript: Transcript,
    tools: Sequence[ToolDescriptor],
) -> Seed:
    if frame.order.spec.resume_from_run_id:
        await transcript.join()
    ledger = Ledger(frame.services.store, transcript.run_id, frame.run.journal.read)
    return Seed(
        job_id=frame.node.row.id,
        run_id=transcript.run_id,
        system=await _system_prompt(frame, agent),
        setting=digest(dump_json([agent.version, list(tools), list(agent.loop.model_tags)])),
        history_end=transcript.end,
        announcement=_announcement(await _enter_assets(frame, ctx, agent, ledger)),
    )


async def _system_prompt(frame: Frame, agent: AgentPattern[Any, Any]) -> str:
    if isinstance(agent.loop.system, str):
        return agent.loop.system
    ctx: DispatchContext = frame.node.dispatch_context(frame.order.spec)
    ctx.assets = ()
    return await resolved(agent.loop.system(frame.order.input, ctx))


async def _enter_assets(
    frame: Frame, ctx: ExecutionContext, agent: AgentPattern[Any, Any], ledger: Ledger
) -> list[AssetRecord]:
    """Record the session's assets, if they are inherited, and then the job's own as one batch."""
    given, named = list(ctx.assets), load_json(frame.order.input_json).get("references")
    if named and isinstance(named, dict) and not given:
        given = await ctx.resolve_references(named, agent.asset_needs or await _slots_for(frame, named))
    inherited = []
    if agent.loop.inherit_parent_assets and ctx.session_id:
        inherited = await Ledger(frame.services.store, ctx.session_id, frame.run.journal.read).records()
    for record in inherited:
        await ledger.enter(record.asset_id, record.modality, record.origin, record.batch_id, record.label)
    for ref in given:
        # The run mints its own handles, while the task may speak of the caller's.
        label = ref.handle and f"called {ref.handle} in the task"
        await ledger.enter(ref.asset_id, ref.modality, "upload", frame.node.row.id, label)
    ids = {each.asset_id for each in inherited} | {each.asset_id for each in given}
    return [record for record in await ledger.records() if record.asset_id in ids] if ids else []


async def _slots_for(frame: Frame, references: dict[str, Any]) -> list[AssetNeed]:
    """An agent that declares no slots takes any. Each is of the kind of its first handle."""
    spec = frame.order.spec
    context_id = spec.asset_context_id or spec.session_id or ""
    index = await Ledger(frame.services.store, context_id, frame.run.journal.read).index()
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
