"""The catalog as tool descriptors. The same arguments always produce the same bytes, which prompt caches rely on."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from .._base.schema import Omittable, Schema, to_json_schema
from .._patterns.kinds import Pattern, PatternKind
from .._patterns.listing import resolve_exposure
from .chat import ToolDescriptor
from .definition import AGENT_FINISH_TOOL_NAME, DefaultAgentFinishInputs

FIND_PATTERN_TOOL_NAME = "find_pattern"
DISPATCH_PATTERN_TOOL_NAME = "dispatch_pattern"

DeriveSchema = Callable[[str, Schema], Schema | None]
"""Takes an atomic pattern's id and input schema, and returns the schema to show instead."""

_FIND = (
    "Search the catalog of patterns for making, changing and reading images, video, audio and text. "
    "Each match has the pattern's id and input schema."
)
_DISPATCH = (
    "Run a pattern by its id, with an input that fits the pattern's schema. Media is named by handles such as "
    "image_1: results list them, and input.references puts them in the pattern's slots."
)
_OMITTED_SLOTS = "A required slot that is left out takes the latest asset of its kind, and an optional one stays empty."
_FINISH = "Hand over the result and end the task. Call it once, when the work is done or cannot be done."


class FindPatternInput(BaseModel):
    """A search of the catalog."""

    model_config = ConfigDict(defer_build=True)

    query: str = Field(min_length=1, description="What you want done, in a few words.")
    kind: Omittable[PatternKind] = Field(None, description="One model call, a pipeline of several, or an agent.")
    modality: Omittable[Literal["image", "video", "audio", "text"]] = Field(None, description="The kind of media.")


class DispatchPatternInput(BaseModel):
    """A call of one pattern."""

    model_config = ConfigDict(defer_build=True)

    pattern_id: str = Field(min_length=1, description="The id of the pattern.")
    input: dict[str, Any] = Field(description="The pattern's input.")


def describe_tool(name: str, description: str, inputs: Schema) -> ToolDescriptor:
    """Build a descriptor from the same schema that is used to validate calls."""
    return ToolDescriptor(name=name, description=description, input_schema=to_json_schema(inputs))


def build_catalog_descriptors(
    *, include_find_pattern: bool = True, query_syntax_hint: str | None = None, slot_default_note: str | None = None
) -> list[ToolDescriptor]:
    """Return the descriptors of `find_pattern` and `dispatch_pattern`.

    `query_syntax_hint` is added to the first description. `slot_default_note` replaces the sentence in the second about
    slots that are left out.
    """
    find = describe_tool(FIND_PATTERN_TOOL_NAME, f"{_FIND} {query_syntax_hint or ''}".strip(), FindPatternInput)
    description = f"{_DISPATCH} {slot_default_note or _OMITTED_SLOTS}"
    dispatch = describe_tool(DISPATCH_PATTERN_TOOL_NAME, description, DispatchPatternInput)
    return [find, dispatch] if include_find_pattern else [dispatch]


def build_always_load_descriptors(
    patterns: Iterable[Pattern],
    *,
    surface: Literal["chat_turn", "agent_loop", "slash", "canvas"] = "chat_turn",
    derive_schema: DeriveSchema | None = None,
) -> list[ToolDescriptor]:
    """Return a descriptor, named by its id, for each always-load pattern that `surface` shows."""
    return [
        describe_tool(pattern.id, pattern.tool.description, shown_schema(pattern, derive_schema))
        for pattern in patterns
        if getattr(resolve_exposure(pattern.exposure), surface)
        and pattern.exposure_mode == "always-load"
        and pattern.tool is not None
    ]


def build_finish_descriptor(inputs: Schema = DefaultAgentFinishInputs) -> ToolDescriptor:
    """Return the descriptor of `complete_task`, whose arguments have the schema `inputs`."""
    return describe_tool(AGENT_FINISH_TOOL_NAME, _FINISH, inputs)


def shown_schema(pattern: Pattern, derive_schema: DeriveSchema | None) -> Schema:
    assert pattern.tool is not None
    base = pattern.tool.inputs
    return (derive_schema(pattern.id, base) if derive_schema and pattern.kind == "atomic" else None) or base
