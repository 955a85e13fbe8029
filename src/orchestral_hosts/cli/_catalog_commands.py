"""The commands that show what a runtime would do, without calling a model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ._options import Input, JobArguments, Pairs, Target
from ._runner import CommandResult, CommandRunner, Exit

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime


def patterns(
    runner: CommandRunner,
    target: Annotated[str | None, Argument(metavar="[PATTERN]", help="A pattern's id, or a plan file.")] = None,
) -> None:
    """List the patterns, or show the fields and slots of one. Without an app, it uses the built-in catalog."""
    from ._catalog import pattern_data, pattern_list, pattern_page
    from ._request import find_pattern

    async def command(runtime: InlineRuntime) -> CommandResult:
        if target is None:
            known = runtime.registry.values()
            data = [pattern_data(pattern) for pattern in known] if runner.as_json else None
            return CommandResult(data, pattern_list(known))
        pattern = find_pattern(runtime.registry, target)
        return CommandResult(pattern_data(pattern), pattern_page(pattern))

    runner.execute(command, None if runner.named_app or runner.config_file else _catalog_alone)


def _catalog_alone() -> InlineRuntime:
    from orchestral_runtime import InlineRuntime

    from .._shipped import register_shipped

    runtime = InlineRuntime()
    register_shipped(runtime)
    return runtime


def explain(runner: CommandRunner, target: Target, words: Pairs = None, input: Input = None) -> None:
    """Show which model would serve a pattern or each of its steps, why, and what request it would be sent."""
    from ._catalog import explanations, order_page, previews, route_page
    from ._request import find_pattern, read_input

    async def command(runtime: InlineRuntime) -> CommandResult:
        pattern = find_pattern(runtime.registry, target)
        given, files = read_input(JobArguments(target, words, input), pattern, runtime.policy.max_input_bytes)
        found = await explanations(runtime, pattern, given)
        orders = await previews(runtime, pattern, given, files)
        is_served = all(each.satisfiable for each in found) and not (orders and all("error" in it for it in orders))
        data = [each.model_dump(mode="json", by_alias=True) | {"orders": orders} if orders else each for each in found]
        page = "\n\n".join([*map(route_page, found), *map(order_page, orders)])
        return CommandResult(data, page, Exit.DONE if is_served else Exit.FAILED)

    runner.execute(command)


def quote(runner: CommandRunner, arguments: JobArguments) -> None:
    """Show what `run` would cost now. Exits with 1 if a step is known to fail."""
    from ._catalog import quote_page
    from ._request import job_spec

    async def command(runtime: InlineRuntime) -> CommandResult:
        price = await runtime.quote(await job_spec(runtime, arguments))
        return CommandResult(price, quote_page(price), Exit.DONE if price.runnable else Exit.FAILED)

    runner.with_budget(arguments.budget).execute(command)
