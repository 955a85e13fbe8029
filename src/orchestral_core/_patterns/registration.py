"""The checks and warnings that apply when a pattern is registered."""

from collections.abc import Iterator
from dataclasses import replace

from .._base.errors import RegistryError
from .audit import audit_outputs_schema
from .execution import PatternFn
from .kinds import AgentPattern, Pattern, PatternKind
from .listing import FIRST_PARTY_NAMESPACES

KIND_RULE = "A meta's id starts with meta_, an agent's with agent_, and an atomic's with neither."
_BOUND_THEM = (
    "The pattern works, but these output strings could flood a language model that calls it. "
    "Give each a limit, as in `text: str = Field(max_length=2000)`."
)
_TYPE_THEM = (
    "The pattern works, but these outputs could hold anything, and so flood a language model that calls it. "
    "Give each a type other than Any, with a max_length on its strings."
)


def kind_of_id(pattern_id: str) -> PatternKind:
    """Return the kind of pattern that an id's prefix implies."""
    return "meta" if pattern_id.startswith("meta_") else "agent" if pattern_id.startswith("agent_") else "atomic"


def short_name(pattern_id: str) -> str:
    """Return the part of the id after its last slash."""
    return pattern_id.rpartition("/")[2]


def not_a_pattern(value: object) -> RegistryError:
    """Build the error for a value that was passed as a pattern but is not one."""
    if isinstance(value, list | tuple):
        message = "a list is not a pattern. Unpack it, as in patterns=[*atomic_patterns(), mine]."
    elif isinstance(value, PatternFn):
        message = (
            f"this is the step function of {value.pattern_id}. Register its pattern instead, from atomic_patterns()."
        )
    else:
        message = f'{value!r:.100} is not a pattern. Call its factory, or decorate the function with @meta("meta_...").'
    return RegistryError(message, code="PATTERN_INVALID")


def stored_form(pattern: Pattern) -> Pattern:
    """Return the pattern as a registry stores it: without alternatives, and with a default `finish` for an agent."""
    if isinstance(pattern, AgentPattern):
        from .._agents.registration import stored_agent  # slow to import, and most programs have no agent

        pattern = stored_agent(pattern)
    return replace(pattern, alternatives=()) if pattern.alternatives else pattern


def warnings_for(pattern: Pattern) -> Iterator[tuple[str, str, str | None]]:
    """Yield the code, text and remedy of each warning. The remedy is `None` if the text already includes it."""
    if pattern.outputs is not None:
        audit = audit_outputs_schema(pattern.outputs)
        if audit.unbounded:
            yield "OUTPUTS_UNBOUNDED_FIELDS", ", ".join(audit.unbounded), _BOUND_THEM
        if audit.not_traversed:
            yield "OUTPUTS_UNAUDITED_FIELDS", ", ".join(audit.not_traversed), _TYPE_THEM
    if pattern.kind == "atomic" and pattern.id not in FIRST_PARTY_NAMESPACES:
        vendor, _, name = pattern.id.partition("__")
        if not (vendor and name):
            text = "name it <vendor>__<name>, so that it cannot clash with another package's capability"
            yield "CAPABILITY_NOT_NAMESPACED", text, None
