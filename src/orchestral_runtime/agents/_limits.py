"""Enforcing `AgentLimits`."""

from dataclasses import dataclass

from orchestral_core import AgentLimits, BudgetExceeded, OrchestralError, Used

from .._base.budget import tightest
from .._state.job import RunningJob

DEFAULT_LIMITS = AgentLimits(max_turns=40, max_tool_calls=100, max_tokens=1_000_000, max_cost=20.0)
"""The limits of an agent that does not set its own."""

_REMEDY = "Raise it in the agent's limits and the policy's agent_limits, and resume the job: nothing is paid for twice."


@dataclass
class UsageMeter:
    """Counts what a run has used, and enforces its limits.

    The counts come from recorded results, so a replay arrives at the same ones.
    """

    job: RunningJob
    own: AgentLimits
    turns: int = 0
    tool_calls: int = 0
    tokens: int = 0
    promised: float = 0.0
    """The prices of calls that have passed the gates but have not started."""

    def __post_init__(self) -> None:
        job = self.job
        self._host = job.tree.config.policy.agent_limits
        self.budget = job.tree.budget_for(job.path.name, self.limit("max_cost"), "agent")
        # The default must not refuse the models of a host that has set no prices.
        self.budget.needs_prices = self.own.max_cost is not None or self._host.max_cost is not None
        job.budgets = (*job.budgets, self.budget)

    def limit(self, name: str) -> float:
        own = getattr(self.own, name)
        return tightest(getattr(DEFAULT_LIMITS, name) if own is None else own, getattr(self._host, name)) or 0

    @property
    def used(self) -> Used:
        cost = self.budget.used + self.promised
        return Used(turns=self.turns, tool_calls=self.tool_calls, tokens=self.tokens, cost=cost)

    def check_turn(self) -> None:
        """Raise if the limits do not allow another turn."""
        self._check("max_turns", self.turns + 1)
        self._check("max_tokens", self.tokens + 1)

    def count_calls(self, count: int) -> None:
        """Count a turn's tool calls before any of them runs, and raise if they would exceed the limit."""
        self._check("max_tool_calls", self.tool_calls + count)
        self.tool_calls += count

    def _check(self, name: str, wanted: int) -> None:
        if wanted > (limit := self.limit(name)):
            message = f"{self.job.row.pattern_id} has reached its {name} of {limit:,.0f}. {_REMEDY}"
            raise OrchestralError(message, code="AGENT_LIMIT_EXCEEDED", details={"limit": name, "value": limit})

    def explain(self, error: Exception) -> Exception:
        """Return the error, with a different remedy if its cause is `max_cost` rather than a job's budget."""
        if not isinstance(error, BudgetExceeded) or error.details.get("budget") != self.budget.limit:
            return error
        if any(budget.limit == self.budget.limit for budget in self.job.budgets if budget is not self.budget):
            return error
        message = f"{self.job.row.pattern_id} has reached its max_cost of ${self.budget.limit:g}. {_REMEDY}"
        return BudgetExceeded(message, details=error.details | {"limit": "max_cost"})
