"""Changing a named step of a meta from outside it."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from orchestral_core import (
    DispatchContext,
    InputError,
    MetaPattern,
    ModelCapability,
    Pattern,
    model,
    to_json,
)

from .captures import draw_fingerprint
from .config import Config
from .keys import as_written, canonical, digest
from .requests import find_pattern
from .routing import check_any_step_has_model, model_named

MetaT = TypeVar("MetaT", bound=MetaPattern[Any, Any])


@dataclass(frozen=True, kw_only=True)
class StepOverride:
    """What to change about one step of a meta. Pass it to `override_steps`."""

    model: str | None = None
    """The model to use, as `provider:model_id`. If the step is a meta, it applies to every step that it can serve."""
    provider_options: Mapping[str, Any] | None = None
    """Options that take precedence over the step's own. If the step is a meta, they apply to every step inside it."""
    pattern: str | None = None
    """The id of a registered pattern to run instead. It receives the same input, and must return the same fields."""
    function: Callable[[Any, DispatchContext], Any] | None = None
    """A function to call instead of a model, written as for `@model`.

    It counts as free local work, so it runs again if it is interrupted. Wrap anything that costs money in `@model`.
    """
    optional: bool = False
    """Set this if the meta does not declare its steps, and runs this one only for some inputs."""
    _code: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        problem = None
        if not (self.model or self.provider_options or self.pattern or self.function):
            problem = "needs a model, provider_options, a pattern or a function"
        elif self.function is not None and (self.model or self.pattern or not callable(self.function)):
            problem = "takes a function of (input, ctx) instead of a model or a pattern, not together with one"
        elif not all(isinstance(id, str | None) for id in (self.model, self.pattern)):
            problem = "takes the id of a model or a pattern. Add the object to the runtime, and pass its id"
        elif not isinstance(self.provider_options, Mapping | None):
            problem = "takes provider_options as a mapping"
        if problem is not None:
            raise InputError(f"a StepOverride {problem}.", code="OVERRIDE_INVALID")
        if self.function is not None and not self._code:
            object.__setattr__(self, "_code", draw_fingerprint(self.function, keep=True))  # type: ignore[arg-type]


def override_steps(pattern: MetaT, overrides: Mapping[str, StepOverride]) -> MetaT:
    """Return a copy of a meta in which the named steps are changed. Run or register it instead of the original.

    A name is a step id, `outer/inner` for a step of a nested meta, and may contain `*`. The copy is a new version of
    the meta, so it reuses every finished step that its overrides do not affect.

    Raises:
        InputError: With the code `OVERRIDE_STEP_UNKNOWN`, if the meta declares its steps and has none with that name.
    """
    if not isinstance(pattern, MetaPattern):
        message = "override_steps takes a meta. To choose the model of an atomic, pass model= when you run it."
        raise InputError(message, code="OVERRIDE_INVALID")
    for name, override in overrides.items():
        if not (isinstance(name, str) and name and isinstance(override, StepOverride)):
            message = 'overrides map step names to changes, as in {"voice": StepOverride(model="acme:voice-2")}.'
            raise InputError(message, code="OVERRIDE_INVALID")
        if pattern.named_steps is not None and not override.optional:
            _find_step(pattern.id, pattern.named_steps, name)
    version = f"{pattern.version or 0}+{Overrides(overrides).fingerprint()}"
    return replace(pattern, version=version, _overrides={**pattern._overrides, **overrides}) if overrides else pattern


@dataclass(slots=True)
class StepCall:
    """The parts of a step that an override can change."""

    pattern_id: str
    input: Any
    model: str | None = None
    provider_options: Mapping[str, Any] | None = None
    own_model: ModelCapability | None = None
    """The model that wraps an override's function. No router knows it."""
    inner: "Overrides | None" = None
    """If the step is a meta, the overrides of its steps."""

    def with_inner(self, content: str) -> str:
        """The step's content hash. A meta whose steps are overridden is not the same work as the meta itself."""
        return content if self.inner is None else digest(f"{content} {self.inner.fingerprint()}")


class Overrides:
    """The overrides for one run of one meta, by name. Where several match a step, the later one wins."""

    def __init__(self, by_name: Mapping[str, StepOverride]) -> None:
        self.by_name = by_name
        self._unmatched = {name for name, override in by_name.items() if not override.optional}
        self._seen: dict[str, None] = {}

    @staticmethod
    def of(pattern: Pattern, outer: "Overrides | None") -> "Overrides | None":
        """A meta's own overrides, followed by those that the meta around it passes down."""
        own = pattern._overrides if isinstance(pattern, MetaPattern) else {}
        return Overrides({**own, **(outer.by_name if outer else {})}) if own or outer else None

    def fingerprint(self) -> str:
        parts = [
            [name, each.model, dict(each.provider_options or {}), each.pattern, each._code]
            for name, each in self.by_name.items()
        ]
        return digest(canonical(parts))[:12]

    def apply(self, config: Config, step_id: str, call: StepCall) -> StepCall:
        """Change a call in place. `step_id` is empty for a step that has no name, which only `*` matches."""
        self._seen[step_id] = None
        own: list[StepOverride] = []
        inner: dict[str, StepOverride] = {}
        for name, override in self.by_name.items():
            if (rest := _rest_of(name, step_id)) is not None:
                self._unmatched.discard(name)
                if rest:
                    inner[rest] = override
                else:
                    own.append(override)
                    call.pattern_id = override.pattern or call.pattern_id
        if not (own or inner):
            return call
        if find_pattern(config, call.pattern_id).kind == "meta":
            call.inner = (
                Overrides({**_for_every_step(step_id, own), **inner}) if inner or any(map(_cascades, own)) else None
            )
            return call
        if required := [name for name, override in inner.items() if not override.optional]:
            message = f"the step {step_id} is not a meta, so it has no step {required[0]!r}. Override {step_id!r}."
            raise InputError(message, code="OVERRIDE_STEP_UNKNOWN")
        for override in own:
            _change(config, call, override)
        return call

    def check_before(self, config: Config, pattern: Pattern, input: Any) -> None:
        """Raise, before any step is paid for, all that can be known from the steps that the meta declares."""
        for override in self.by_name.values():
            if override.pattern is not None:
                find_pattern(config, override.pattern)
            if override.model is not None:
                check_any_step_has_model(config, override.model, pattern.id)
        if (declared := _declared_steps(pattern, input)) is None:
            return
        for name, override in self.by_name.items():
            if not override.optional:
                step, pattern_id = _find_step(pattern.id, declared, name)
                self._unmatched.discard(name)
                if pattern_id in config.registry:
                    call = Overrides({name: override}).apply(config, step, StepCall(pattern_id, {}))
                    if call.inner is not None:
                        call.inner.check_before(config, find_pattern(config, call.pattern_id), None)

    def check_after(self, pattern_id: str) -> None:
        """Raise for a name that no step had, in a meta that does not declare its steps."""
        if self._unmatched:
            remedy = " If it runs that step only for some inputs, pass optional=True. Finished steps will be reused."
            raise _unknown_step(pattern_id, min(self._unmatched), list(filter(None, self._seen)), remedy)

    def common_to(self, config: Config, pattern: Pattern, pattern_id: str, input: Any) -> StepCall:
        """A call of `pattern_id` as the meta would make it, if all of its declared steps of that kind agree."""
        calls = list(self._calls_of(config, pattern, pattern_id, input, (pattern.id,)))
        choices = {(each.pattern_id, each.model, canonical(dict(each.provider_options or {}))) for each in calls}
        return calls[0] if len(choices) == 1 else StepCall(pattern_id, input)

    def _calls_of(
        self, config: Config, pattern: Pattern, wanted: str, input: Any, above: tuple[str, ...]
    ) -> Iterator[StepCall]:
        for name, id in (_declared_steps(pattern, None) or {}).items():
            if id in config.registry and id not in above:
                call = Overrides(self.by_name).apply(config, name, StepCall(id, input if id == wanted else {}))
                if id == wanted:
                    yield call
                elif (nested := find_pattern(config, call.pattern_id)).kind == "meta":
                    inner = Overrides.of(nested, call.inner) or Overrides({})
                    yield from inner._calls_of(config, nested, wanted, input, (*above, id))


def _cascades(override: StepOverride) -> bool:
    return bool(override.model or override.provider_options or override.function)


def _for_every_step(step_id: str, overrides: list[StepOverride]) -> dict[str, StepOverride]:
    """What the overrides of a meta step mean for the steps inside it. `*`, `**` and so on all match every step."""
    if any(override.function for override in overrides):
        message = (
            f"the step {step_id} is a meta, which a function cannot serve. Pass pattern=, or name a step inside it."
        )
        raise InputError(message, code="OVERRIDE_INVALID")
    return {
        "*" * number: StepOverride(model=each.model, provider_options=each.provider_options, optional=True)
        for number, each in enumerate(filter(_cascades, overrides), 1)
    }


def _change(config: Config, call: StepCall, override: StepOverride) -> None:
    if override.function is not None:
        id = f"function:{getattr(override.function, '__name__', 'call')}-{override._code[:8]}"
        call.model, call.own_model = id, model(id, call.pattern_id, billed=False)(override.function)
    elif override.model is not None:
        capability = "chat" if find_pattern(config, call.pattern_id).kind == "agent" else call.pattern_id
        if model_named(config, capability, override.model) is not None:
            call.model, call.own_model = override.model, None
        elif not override.optional:
            message = f"{override.model} does not serve {capability}. Override the step with a model that does."
            raise InputError(message, code="OVERRIDE_INVALID")
    if override.provider_options:
        call.provider_options = _merged(call.provider_options, override.provider_options)
        fields = as_written(call.input)
        for key in ("providerOptions", "provider_options"):  # those in the input would otherwise win
            if isinstance(fields, Mapping) and isinstance(fields.get(key), Mapping):
                call.input = {**fields, key: _merged(fields[key], override.provider_options)}


def _merged(under: Mapping[str, Any] | None, over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under or {})
    for key, value in over.items():
        is_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if is_nested else to_json(value)
    return merged


def _declared_steps(pattern: Pattern, input: Any) -> Mapping[str, str] | None:
    if not isinstance(pattern, MetaPattern):
        return None
    if pattern.named_steps is None and pattern.planned_steps is not None and input is not None:
        with suppress(Exception):  # `compose` reports what is wrong with the input
            if (steps := pattern.planned_steps(input)) is not None:
                return {step.step_id: step.pattern_id for step in steps}
    return pattern.named_steps


def _find_step(pattern_id: str, declared: Mapping[str, str], name: str) -> tuple[str, str]:
    """A step id that both the name and a declared step match, with that step's pattern."""
    head = name.partition("/")[0]
    for step, id in declared.items():
        if _rest_of(name, step) is not None:
            return step, id
        if _rest_of(step, head) == "":
            return head, id
    raise _unknown_step(pattern_id, name, list(declared))


def _rest_of(name: str, step_id: str) -> str | None:
    """What follows the step in a name that matches it: empty for the step itself. A step's retries count as it."""
    parts, depth = name.split("/"), step_id.count("/") + 1
    head = "[^/]*".join(map(re.escape, re.split(r"\*+", "/".join(parts[:depth]))))
    return "/".join(parts[depth:]) if re.fullmatch(rf"{head}(-try-\d+)?", step_id) else None


def _unknown_step(pattern_id: str, name: str, known: list[str], remedy: str = "") -> InputError:
    listed = f"Its named steps are {', '.join(known[:30])}." if known else "None of its steps has a step_id."
    return InputError(
        f"{pattern_id} has no step {name!r} to override. {listed}{remedy}",
        code="OVERRIDE_STEP_UNKNOWN",
        details={"step": name, "known": known[:1000]},
    )
