"""Running an agent's `after_tool` hooks."""

from dataclasses import replace
from typing import Any

from orchestral_core import ToolResult, to_json
from orchestral_core._internal import call_off_loop, dump_json, load_json

from .._base.cancellation import StopReason
from .._base.keys import canonical, digest
from .._replay.replayer import PendingStep
from ._host_tools import recordable
from ._state import AgentState


async def run_hooks(state: AgentState, result: ToolResult, identity: str, step_id: str, *, is_external: bool) -> Any:
    """Return the output with which the hooks replace a tool's, or `None` if they keep it.

    It is recorded as a job rather than a compute. A resubmit runs computes again, and if a hook then returned something
    different, every later turn would be paid for again.
    """
    replayer = state.replayer
    record, _ = replayer.identify("job", digest(canonical(["hooks", identity, result.output])), state.name(step_id))

    async def work(pending: PendingStep) -> None:
        await replayer.tree.recorder.flush()  # the tool's result must be safe before the host's code runs
        replacement = None
        for hook in state.agent.loop.after_tool:
            output = result.output if replacement is None else replacement
            given = replace(result, input=to_json(result.input), output=to_json(output))  # copies, which it may change
            with pending.scope.at(StopReason.ABORTED):
                if (returned := await call_off_loop(hook, given)) is not None:
                    replacement = recordable(returned, is_external=is_external)
        pending.succeed(replayer.config.redactor.json(dump_json(replacement)), had_effects=True)

    return load_json((await replayer.result_of(record, work, is_local=True)).record.value or "null")
