"""Reading the token counts and the cost from a reply."""

from typing import Any

from orchestral_core._internal import is_amount

from .._providers.outputs import usage_output
from ..http import Call

_USD_PER_TICK = 1e-10


def read_usage(call: Call, usage: Any, read: str = "input_tokens", written: str = "output_tokens") -> dict[str, Any]:
    """Return the output's `usage` field, and record the cost if OpenRouter or xAI states one."""
    if isinstance(usage, dict):
        # With the user's own key, OpenRouter states only its fee.
        call.state_cost(None if usage.get("is_byok") else usage.get("cost"))
        if is_amount(ticks := usage.get("cost_in_usd_ticks")):
            call.state_cost(round(ticks * _USD_PER_TICK, 10))
    return usage_output(usage, read, written)
