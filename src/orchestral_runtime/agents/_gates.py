"""Built-in gates and modifiers."""

from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal

from orchestral_core import Gate, InputError, Modifier, ToolRequest, Turn, Verdict
from orchestral_core._internal import is_amount

_ALLOW = Verdict("allow")
_ROUNDING = 1e-9


def permission_gate(*, ask: Collection[str] = (), deny: Collection[str] = ()) -> Gate:
    """Return a gate that asks about or denies patterns and host tools by name.

    ```python
    AgentLoop(..., gates=[permission_gate(ask=["*-to-video"], deny=["send_email"])])
    ```

    Names may contain shell-style wildcards. A meta or a plan matches if it would run a matching pattern. If that cannot
    be known in advance, the gate asks.
    """
    if isinstance(ask, str) or isinstance(deny, str):
        raise InputError("ask and deny take a list of names, not one string.")

    def gate(request: ToolRequest) -> Verdict:
        if found := _matching(request.reaches, deny):
            return Verdict("deny", f"{found} may not run.")
        reasons = [f"{found} needs approval."] if (found := _matching(request.reaches, ask)) else []
        if found := _matching(request.might_reach, [*deny, *ask]):
            reasons.append(f"{request.name} chooses steps as it goes, so it could run {found}.")
        return Verdict("ask", " ".join(reasons)) if reasons else _ALLOW

    return gate


def _matching(ids: Collection[str], names: Collection[str]) -> str:
    return ", ".join(id for id in ids if any(fnmatchcase(id, name) for name in names))


def token_gate(limit: int, *, then: Literal["deny", "ask"] = "deny") -> Gate:
    """Return a gate that stops tool calls once the run has used `limit` tokens.

    Unlike `AgentLimits.max_tokens`, this still lets the model finish its task.
    """
    _check(limit, then)

    def gate(request: ToolRequest) -> Verdict:
        used = request.used.tokens
        return _ALLOW if used < limit else Verdict(then, f"The run has used {used:,} tokens, of {limit:,}.")

    return gate


def cost_gate(limit: float, *, then: Literal["deny", "ask"] = "ask") -> Gate:
    """Return a gate that stops any call that would take the run over `limit` USD, or whose price is unknown."""
    _check(limit, then)

    def gate(request: ToolRequest) -> Verdict:
        if request.price is None:
            return Verdict(then, f"The price of {request.name} is not known in advance.")
        total = request.used.cost + request.price
        if request.price and total > limit + _ROUNDING:
            return Verdict(then, f"It would bring the cost to ${total:g}, which is over ${limit:g}.")
        return _ALLOW

    return gate


def keep_last_messages(count: int) -> Modifier:
    """Return a modifier that shows the model all user messages, but only about the last `count` others.

    It never separates a tool's result from the call that asked for it.
    """
    _check(count, "deny")

    def modifier(turn: Turn) -> Turn:
        start = max(len(turn.messages) - max(count, 1), 0)
        while start and turn.messages[start].role == "tool":
            start -= 1
        earlier = [message for message in turn.messages[:start] if message.role == "user"]
        return replace(turn, messages=[*earlier, *turn.messages[start:]])

    return modifier


def _check(limit: float, then: str) -> None:
    if not is_amount(limit) or then not in ("deny", "ask"):
        raise InputError('the limit must be a number, 0 or more, and `then` must be "deny" or "ask".')
