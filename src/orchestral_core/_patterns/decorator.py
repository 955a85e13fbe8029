"""The `@meta` decorator, which turns a typed function into a meta pattern."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar, get_type_hints

from .._assets.types import AssetNeed
from .._base.callbacks import is_async
from .._base.errors import RegistryError
from .execution import ExecutionContext
from .kinds import MetaPattern, Tool
from .references import extend_inputs_with_references

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")


class _Decorator(Protocol):
    def __call__(
        self, compose: Callable[[InputT, ExecutionContext], Awaitable[OutputT]], /
    ) -> MetaPattern[InputT, OutputT]: ...


def meta(id: str, *, asset_needs: Sequence[AssetNeed] = (), **options: Any) -> _Decorator:
    """Turn an async function into a meta, which is a pattern that runs other patterns as steps.

    The function must have the form `async def compose(input: In, ctx: ExecutionContext) -> Out`. Its annotations become
    the input and output schemas, and its docstring becomes the pattern's description.

    ```python
    from orchestral_patterns import text_to_image

    class Brief(WireModel):
        brand: str

    class Logo(WireModel):
        assets: list[Asset]

    @meta("meta_logo")
    async def logo(input: Brief, ctx: ExecutionContext) -> Logo:
        "Draw a logo for a brand."
        image = await text_to_image(ctx, {"prompt": f"A logo for {input.brand}"})
        return Logo(assets=[*image.assets])
    ```

    Args:
        id: The pattern's id, which must start with `meta_`.
        asset_needs: The slots through which the meta receives media.
        **options: Other fields of `MetaPattern`, such as `version` or `planned_dispatches`.

    Returns:
        A decorator that replaces the function with a `MetaPattern`.

    Raises:
        RegistryError: With the code `META_SIGNATURE_INVALID`, if the function is not async or lacks annotations.
    """
    if not isinstance(id, str):
        raise RegistryError('@meta needs an id, as in @meta("meta_pick-a-logo").', code="META_SIGNATURE_INVALID")

    def decorate(compose: Callable[[InputT, ExecutionContext], Awaitable[OutputT]]) -> MetaPattern[InputT, OutputT]:
        parameters = list(inspect.signature(compose).parameters)
        try:
            # Postponed annotations may name classes that are local to the caller.
            hints = get_type_hints(compose, localns=sys._getframe(1).f_locals, include_extras=True)
        except NameError as error:
            message = f"the annotations of {id} cannot be read ({error}). Import its schemas at run time."
            raise RegistryError(message, code="META_SIGNATURE_INVALID") from error
        has_input = len(parameters) >= 2 and hints.get(parameters[0], ExecutionContext) is not ExecutionContext
        if not is_async(compose) or not has_input or "return" not in hints:
            message = f"write {id} as `async def compose(input: In, ctx: ExecutionContext) -> Out`, with both types."
            raise RegistryError(message, code="META_SIGNATURE_INVALID")
        fields = {"description": inspect.getdoc(compose) or id, **options}
        needs = tuple(map(AssetNeed.model_validate, asset_needs))
        inputs = extend_inputs_with_references(id, hints[parameters[0]], needs)
        return MetaPattern(
            id=id,
            tool=Tool(description=fields["description"], inputs=inputs),
            outputs=hints["return"],
            compose=compose,
            asset_needs=needs,
            **fields,
        )

    return decorate
