"""Who is offered a pattern."""

from pydantic import ConfigDict

from .._base.errors import RegistryError
from .._base.schema import WireModel, describe_issues, issues_of, validate
from .kinds import Exposure


class ResolvedExposure(WireModel):
    """Whether a pattern is offered on each surface."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    chat_turn: bool = False
    agent_loop: bool = False
    slash: bool = False
    canvas: bool = False
    host: bool = True


_SHORTHANDS = {"tool": {"chatTurn": True, "agentLoop": True}, "agent-tool": {"agentLoop": True}, "no-tool": {}}


def resolve_exposure(exposure: Exposure | None = None) -> ResolvedExposure:
    """A pattern's `exposure` as five booleans. Unset means `tool`; a mapping has only `host` on by default."""
    if exposure is None:
        exposure = "tool"
    try:
        surfaces = _SHORTHANDS.get(exposure, exposure) if isinstance(exposure, str) else dict(exposure)
        resolved: ResolvedExposure = validate(ResolvedExposure, surfaces)
    except ValueError as error:
        raise RegistryError(
            f"{exposure!r} is not an exposure ({describe_issues(issues_of(error))}). Use one of {list(_SHORTHANDS)}, "
            f"or booleans for {list(ResolvedExposure.model_fields)}.",
            code="PATTERN_EXPOSURE_INVALID",
        ) from None
    return resolved
