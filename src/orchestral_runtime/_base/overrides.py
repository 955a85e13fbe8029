"""Step overrides, which change a named step of a meta without editing the meta."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from orchestral_core import (
    DispatchContext,
    InputError,
    JobSpec,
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

_EVERY_STEP = ""
"""The name under which a nested meta receives the overrides of the step that runs it."""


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
    _code: str = field(default="", init=False, repr=False)

    def __post_init__(self) -> None:
        problem = None
        if not (self.model or self.provider_options or self.pattern or self.function):
            problem = "needs a model, provider_options, a pattern or a function"
        elif self.function is not None and not callable(self.function):
            problem = "takes a plain function of (input, ctx). Add a @model to the runtime, and pass its id as model"
        elif self.function is not None and (self.model or self.pattern):
            problem = "takes a function instead of a model or a pattern, not together with one"
        elif not all(isinstance(id, str | None) for id in (self.model, self.pattern)):
            problem = "takes the id of a model or a pattern. Add the object to the runtime, and pass its id"
        elif not isinstance(self.provider_options, Mapping | None):
            problem = "takes provider_options as a mapping"
        if problem is not None:
            raise InputError(f"a StepOverride {problem}.", code="OVERRIDE_INVALID")
        if self.function is not None:
            object.__setattr__(self, "_code", draw_fingerprint(self.function, keep=True, reads_objects=True))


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
            _find_steps(pattern.id, pattern.named_steps, name)
    version = f"{pattern.version or 0}+{Overrides(overrides.items()).fingerprint()}"
    combined = (*pattern._overrides, *overrides.items())
    return replace(pattern, version=version, _overrides=combined) if overrides else pattern


@dataclass(slots=True, eq=False, repr=False)
class StepCall:
    """The parts of a step that an override can change."""

    pattern_id: str
    input: Any
    model: str | None = None
    provider_options: Mapping[str, Any] | None = None
    idempotency_key: str | None = None
    own_model: ModelCapability | None = None
    """The model that wraps an override's function. No router knows it."""
    inner: "Overrides | None" = None
    """If the step is a meta, the overrides of its steps."""

    def with_inner(self, content: str) -> str:
        """Return the step's content hash. A meta with overridden steps is different work from the original."""
        return content if self.inner is None else digest(f"{content} {self.inner.fingerprint()}")

    def written_to(self, spec: JobSpec) -> JobSpec:
        names = ("pattern_id", "input", "model", "provider_options", "idempotency_key")
        return spec.model_copy(update={name: getattr(self, name) for name in names})

    def choices(self) -> str:
        """Return a hash of everything that an override may have chosen."""
        return self.with_inner(digest(canonical([self.pattern_id, self.model, dict(self.provider_options or {})])))


class Overrides:
    """The overrides for one run of one meta, each with a step's name. All that match a step apply, in this order."""

    def __init__(self, entries: Iterable[tuple[str, StepOverride]]) -> None:
        self.entries = tuple(entries)
        self._unmatched = {name for name, override in self.entries if name != _EVERY_STEP and not override.optional}
        self._seen: dict[str, None] = {}
        self._declared: Mapping[str, str] | None = None
        """The meta's steps for this run's input, once `check_before` has read them."""

    @staticmethod
    def of(pattern: Pattern, outer: "Overrides | None") -> "Overrides | None":
        """Return a meta's own overrides, followed by those that the enclosing meta passes down."""
        own = pattern._overrides if isinstance(pattern, MetaPattern) else ()
        return Overrides([*own, *(outer.entries if outer else ())]) if own or outer else None

    def fingerprint(self) -> str:
        parts = [
            [name, each.model, dict(each.provider_options or {}), each.pattern, each._code]
            for name, each in self.entries
        ]
        return digest(canonical(parts))[:12]

    def apply(self, config: Config, step_id: str, call: StepCall) -> StepCall:
        """Change a call in place. `step_id` is empty for a step that has no name, which only `*` matches."""
        self._seen[step_id] = None
        matches = [(name, rest, each) for name, each in self.entries if (rest := _rest_of(name, step_id)) is not None]
        if not matches:
            return call
        before = call.choices()
        for name, rest, override in matches:
            self._unmatched.discard(name)
            if not rest and override.pattern not in (None, call.pattern_id):
                call.pattern_id, call.model = override.pattern, None  # the meta chose its model for another pattern
        pattern, inner = find_pattern(config, call.pattern_id), []
        for name, rest, override in matches:
            if name != _EVERY_STEP:
                _check_fits(config, step_id, pattern, rest, override)
            if pattern.kind != "meta":
                if not rest:
                    _change(config, call, override)
            elif rest:
                inner.append((rest, override))
            elif override.model or override.provider_options:
                inner.append((_EVERY_STEP, replace(override, pattern=None)))
        call.inner = Overrides(inner) if inner else None
        if call.idempotency_key is not None and call.choices() != before:  # the key names the original's result
            call.idempotency_key = digest(f"{call.idempotency_key} {call.choices()}")
        return call

    def check_before(self, config: Config, pattern: Pattern, input: Any) -> None:
        """Raise any error that the meta's declared steps reveal, before a step is paid for."""
        for _, override in self.entries:
            if override.pattern is not None:
                find_pattern(config, override.pattern)
            if override.model is not None:
                check_any_step_has_model(config, override.model, pattern.id)
        declared = self._declared = _declared_steps(pattern, input)
        if declared is None:
            return
        steps: dict[str, str] = {}
        for name, override in self.entries:
            if name != _EVERY_STEP:
                steps |= _find_steps(pattern.id, declared, name, is_optional=override.optional)
        self._unmatched.clear()
        for step, pattern_id in steps.items():
            if pattern_id in config.registry:
                call = self.apply(config, step, StepCall(pattern_id, {}))
                if call.inner is not None:
                    call.inner.check_before(config, find_pattern(config, call.pattern_id), None)

    def check_after(self, pattern_id: str) -> None:
        """Raise if a name matched no step, in a meta that does not declare its steps."""
        if self._unmatched:
            remedy = " If it runs that step only for some inputs, pass optional=True. Finished steps will be reused."
            raise _unknown_step(pattern_id, min(self._unmatched), list(filter(None, self._seen)), remedy)

    def common_to(self, config: Config, pattern: Pattern, pattern_id: str, input: Any) -> StepCall:
        """Return a call of `pattern_id` as the meta would make it, if all its declared steps of that kind agree."""
        calls = list(self._calls_of(config, pattern, pattern_id, input, (pattern.id,)))
        choices = {(each.pattern_id, each.model, canonical(dict(each.provider_options or {}))) for each in calls}
        return calls[0] if len(choices) == 1 else StepCall(pattern_id, input)

    def _calls_of(
        self, config: Config, pattern: Pattern, wanted: str, input: Any, above: tuple[str, ...]
    ) -> Iterator[StepCall]:
        for name, id in (self._declared or _declared_steps(pattern, None) or {}).items():
            if id in config.registry and id not in above:
                call = Overrides(self.entries).apply(config, name, StepCall(id, input if id == wanted else {}))
                if id == wanted:
                    yield call
                elif (nested := find_pattern(config, call.pattern_id)).kind == "meta":
                    inner = Overrides.of(nested, call.inner) or Overrides(())
                    yield from inner._calls_of(config, nested, wanted, input, (*above, id))


def _check_fits(config: Config, step_id: str, pattern: Pattern, rest: str, override: StepOverride) -> None:
    """Raise if an override cannot apply to the step that its name matches."""
    if rest:
        if pattern.kind != "meta" and not override.optional:
            message = f"the step {step_id} is not a meta, so it has no step {rest!r}. Override {step_id!r}."
            raise InputError(message, code="OVERRIDE_STEP_UNKNOWN")
    elif override.function is not None and pattern.kind != "atomic":
        message = (
            f"a function can serve only an atomic, and the step {step_id} runs {pattern.id}. "
            "Pass pattern=, or name a step inside it."
        )
        raise InputError(message, code="OVERRIDE_INVALID")
    elif override.model is not None and not _may_serve(config, override.model, pattern.id):
        message = f"{override.model} does not serve {pattern.id}. Override the step {step_id} with a model that does."
        raise InputError(message, code="OVERRIDE_INVALID")


def _may_serve(config: Config, model_id: str, pattern_id: str, above: tuple[str, ...] = ()) -> bool:
    """Whether the model serves the pattern or, for a meta, may serve one of its steps."""
    if (pattern := config.registry.get(pattern_id)) is None:
        return True
    if not isinstance(pattern, MetaPattern):
        return model_named(config, "chat" if pattern.kind == "agent" else pattern_id, model_id) is not None
    return pattern.named_steps is None or any(
        _may_serve(config, model_id, id, (*above, id)) for id in pattern.named_steps.values() if id not in above
    )


def _change(config: Config, call: StepCall, override: StepOverride) -> None:
    if override.function is not None:
        id = f"function:{getattr(override.function, '__name__', 'call')}-{override._code[:8]}"
        call.model, call.own_model = id, model(id, call.pattern_id, billed=False)(override.function)
    elif override.model is not None and _may_serve(config, override.model, call.pattern_id):
        call.model, call.own_model = override.model, None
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


def _find_steps(
    pattern_id: str, declared: Mapping[str, str], name: str, *, is_optional: bool = False
) -> dict[str, str]:
    """For each declared step that the name can match, return an id that matches both, with the step's pattern."""
    head = name.partition("/")[0]
    found = {step: id for step, id in declared.items() if _rest_of(name, step) is not None}
    if not found and (ids := [id for step, id in declared.items() if _rest_of(step, head) == ""]):
        return {head: ids[0]}
    if not (found or is_optional):
        raise _unknown_step(pattern_id, name, list(declared))
    return found


def _rest_of(name: str, step_id: str) -> str | None:
    """Return the rest of a name after a matching step id, or `None` if it does not match. Retries match too."""
    if name == _EVERY_STEP:
        return ""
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
