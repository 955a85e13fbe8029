"""The commands that say what a runtime would do. None of them calls a model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ._host import Exit, Host, Reply
from ._options import App, Budget, Fake, Files, Fresh, Input, Json, Pairs, Session, State, Target

if TYPE_CHECKING:
    from orchestral_runtime import InlineRuntime


def patterns(
    target: Annotated[str | None, Argument(metavar="[PATTERN]", help="A pattern's id, or a plan file.")] = None,
    app: App = None,
    fake: Fake = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """List the patterns, or show the fields and slots of one. Without an app, those of the catalog."""
    from ._catalog import pattern_data, pattern_list, pattern_page
    from ._request import find_pattern

    async def command(runtime: InlineRuntime) -> Reply:
        if target is None:
            known = runtime.registry.values()
            return Reply([pattern_data(pattern) for pattern in known] if as_json else None, pattern_list(known))
        pattern = find_pattern(runtime.registry, target)
        return Reply(pattern_data(pattern), pattern_page(pattern))

    host = Host(app, fake, state, as_json)
    host.execute(command, None if host.named_app else _catalog_alone)


def _catalog_alone() -> InlineRuntime:
    from orchestral_runtime import InlineRuntime

    from ._fakes import with_catalog

    return with_catalog(InlineRuntime())


def explain(
    target: Target,
    words: Pairs = None,
    input: Input = None,
    app: App = None,
    fake: Fake = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Show which model would serve a pattern or each of its steps, and why."""
    from ._catalog import explanations, route_page
    from ._request import Request, find_pattern

    async def command(runtime: InlineRuntime) -> Reply:
        pattern = find_pattern(runtime.registry, target)
        given, _ = Request(target, words, input).read(pattern, runtime.policy.max_input_bytes)
        found = explanations(runtime, pattern, given)
        is_served = all(each.satisfiable for each in found)
        return Reply(found, "\n\n".join(map(route_page, found)), Exit.DONE if is_served else Exit.FAILED)

    Host(app, fake, state, as_json).execute(command)


def quote(
    target: Target,
    words: Pairs = None,
    input: Input = None,
    file: Files = None,
    budget: Budget = None,
    fresh: Fresh = False,
    session: Session = None,
    app: App = None,
    fake: Fake = False,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Show what `run` would cost now. Exits with 1 if a step is known to fail."""
    from ._catalog import quote_page
    from ._request import Request

    async def command(runtime: InlineRuntime) -> Reply:
        price = await runtime.quote(await Request(target, words, input, file, budget, fresh, session).spec(runtime))
        return Reply(price, quote_page(price), Exit.DONE if price.runnable else Exit.FAILED)

    Host(app, fake, state, as_json).execute(command)
