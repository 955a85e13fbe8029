"""`@tool`, which turns one of the host's functions into a tool for an agent."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_args, get_origin, get_type_hints, overload

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

from .._assets.types import Asset
from .._base.errors import RegistryError
from .._base.schema import to_json_schema
from .._jobs.policy import Policy
from ..media import MediaStore

P = ParamSpec("P")
T = TypeVar("T")

PORTABLE_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
"""The tool names that every provider accepts."""
_Handle = Annotated[str, Field(description="The handle of an asset, such as image_1.")]


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Information about the current call, passed to any parameter of a tool that has this type.

    The model does not see that parameter.
    """

    media: MediaStore
    session_id: str | None
    key: str
    """Stays the same if this call runs again after a crash. Pass it to a service that takes an idempotency key."""
    policy: Policy = field(default_factory=Policy)


@dataclass(frozen=True, kw_only=True, eq=False)
class HostTool(Generic[P, T]):
    """A function that an agent can call, with the schema of its arguments. Create one with `@tool`.

    It can still be called directly, like the function that it wraps.
    """

    name: str
    description: str
    function: Callable[P, T]
    inputs: type[BaseModel]
    """Each field has the name of its parameter as its alias."""
    supplied: Mapping[str, Any]
    """The types of the parameters that take a `ToolContext` or assets."""
    external: bool = False
    concurrent: bool = True
    idempotent: bool = True
    input_schema: Mapping[str, Any] | None = None
    """The JSON Schema to show the model, if it is not that of `inputs`."""
    original_name: str | None = None
    """The tool's name on its MCP server. Gates match it as well as `name`."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.function(*args, **kwargs)


class _Decorator:
    def __init__(self, name: str | None, description: str | None, **options: Any) -> None:
        self._name, self._description, self._options = name, description, options

    def __call__(self, function: Callable[P, T], /) -> HostTool[P, T]:
        return self.build(function, sys._getframe(1).f_locals)

    def build(self, function: Callable[P, T], scope: Mapping[str, Any]) -> HostTool[P, T]:
        name = self._name or getattr(function, "__name__", "")
        if not PORTABLE_TOOL_NAME.fullmatch(name):
            raise _invalid(name, "needs a name of up to 64 ASCII letters, digits, _ and -. Pass name=")
        try:
            inputs, supplied = _read_signature(name, function, scope)
            schema = to_json_schema(inputs)
        except (NameError, PydanticUserError) as error:
            raise _invalid(name, f"has a parameter with no JSON schema ({error}). Use a simpler type") from error
        if any("assetId" in part.get("properties", ()) for part in schema.get("$defs", {}).values()):
            raise _invalid(name, "would make the model write an asset id. Take each Asset as a separate parameter")
        return HostTool(
            name=name,
            description=self._description or inspect.getdoc(function) or name,
            function=function,
            inputs=inputs,
            supplied=supplied,
            **self._options,
        )


@overload
def tool(function: Callable[P, T], /) -> HostTool[P, T]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    external: bool = False,
    concurrent: bool = True,
    idempotent: bool = True,
) -> _Decorator: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    external: bool = False,
    concurrent: bool = True,
    idempotent: bool = True,
) -> Any:
    """Turn a typed function, sync or async, into a tool for an agent.

    ```python
    @tool
    def stock(product: str) -> int:
        "How many of a product are in stock."
        return warehouse.count(product)
    ```

    The model fills a parameter of type `Asset` with a handle, and an asset that the function returns is given one.

    Args:
        function: The function, when the decorator is used without arguments.
        name: The name that the model sees. By default, the function's.
        description: What the model is told about the tool. By default, the function's docstring.
        external: Marks the result as untrusted text, such as a web page.
        concurrent: Whether the tool may run alongside the other calls of its turn.
        idempotent: Whether a call that a crash interrupted may run again. If not, the job fails with
            `CALL_OUTCOME_UNKNOWN`, and only `resume_job` repeats the call.
    """
    decorator = _Decorator(name, description, external=external, concurrent=concurrent, idempotent=idempotent)
    return decorator if function is None else decorator.build(function, sys._getframe(1).f_locals)


def _read_signature(
    name: str, function: Callable[..., Any], scope: Mapping[str, Any]
) -> tuple[type[BaseModel], dict[str, Any]]:
    hints = get_type_hints(function, localns=scope, include_extras=True)
    fields: dict[str, Any] = {}
    supplied: dict[str, Any] = {}
    for key, parameter in inspect.signature(function).parameters.items():
        if key not in hints or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise _invalid(name, f"cannot take {key!r}. Give every parameter a name and a type")
        hint, shown = hints[key], _with_handles(hints[key])
        if hint is ToolContext or shown is not hint:
            supplied[key] = hint
        if hint is not ToolContext:
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under an alias, a parameter may be called `json`, `copy` or `_x`.
            fields[f"p{len(fields)}"] = (Annotated[shown, Field(alias=key)], default)
    return create_model(name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields), supplied


def _with_handles(hint: Any) -> Any:
    """Replace `Asset` with a handle in a type, whether it is alone, optional or in a list."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is None:
        return _Handle if isinstance(hint, type) and issubclass(hint, Asset) else hint
    inner = [part for part in (parts[:1] if origin is Annotated else parts) if part is not NoneType]
    if len(inner) != 1 or (shown := _with_handles(inner[0])) is inner[0]:
        return hint
    if origin is Annotated:
        return Annotated[shown, *parts[1:]]
    return shown | None if NoneType in parts else list[shown] if origin in (list, Sequence) else hint  # type: ignore[valid-type]


def _invalid(name: str, problem: str) -> RegistryError:
    return RegistryError(f"the tool {name!r} {problem}.", code="TOOL_SIGNATURE_INVALID")
