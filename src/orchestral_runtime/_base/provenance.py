"""Records what a result was made with, and checks whether the current runtime would make it the same way.

Provenance is a flat JSON object in a row's notes. A meta's provenance includes that of its steps.

    version:<pattern id>    the pattern's version
    code:<pattern id>       the fingerprint of a meta's code
    closure:<pattern id>    the fingerprint of the values that a meta captured from its factory
    pin:<pattern id>        the model that the host had pinned, if any
    fake:<model id>         the capability that a fake served
"""

from collections.abc import Collection, Mapping
from typing import Any

from orchestral_core import JobSpec, MetaPattern, ResolveContext
from orchestral_core._internal import code_differs, load_json
from orchestral_core.record import Row

from .captures import closure_fingerprint
from .config import Config
from .requests import ValidatedRequest
from .routing import pin_of

ALL_BUT_PINS = ("version", "code", "closure", "fake")
EVERYTHING = (*ALL_BUT_PINS, "pin")
ONLY_FAKES = ("fake",)


def provenance_of(row: Row) -> dict[str, Any]:
    made_with: dict[str, Any] | None = load_json(row.notes_json).get("madeWith") if row.notes_json else None
    return made_with or fakes_named_in(row.pattern_id, row.output_json)


def fakes_named_in(pattern_id: str, output_json: str | None) -> dict[str, Any]:
    """Infer the provenance of a result that has none, because 0.1.0 or a plain `JobStore` stored it."""
    output = load_json(output_json) if output_json and '"fake:' in output_json else None
    model = output.get("model") if isinstance(output, dict) else None
    return {f"fake:{model}": pattern_id} if isinstance(model, str) and model.startswith("fake:") else {}


def unpinned_by_default(config: Config, spec: JobSpec) -> dict[str, Any]:
    """Return the pin to assume for an atomic result that was made without a `resolve_ctx_provider`."""
    return {} if config.resolve_ctx_provider is None or spec.model else {f"pin:{spec.pattern_id}": None}


async def is_row_outdated(config: Config, row: Row, request: ValidatedRequest) -> bool:
    """Return whether a finished job must not be reused. With an explicit key, code changes do not count."""
    is_explicit, is_atomic = request.spec.idempotency_key is not None, request.pattern.kind == "atomic"
    # An atomic's own pin is in its key.
    aspects = ONLY_FAKES if is_explicit else ALL_BUT_PINS if is_atomic else EVERYTHING
    return await is_outdated(config, provenance_of(row), row.session_id, aspects)


async def is_outdated(
    config: Config, made_with: Mapping[str, Any], session_id: str | None, aspects: Collection[str]
) -> bool:
    for name, recorded in made_with.items():
        aspect, _, id = name.partition(":")
        if aspect in aspects and await _differs(config, aspect, id, recorded, session_id):
            return True
    return False


async def _differs(config: Config, aspect: str, id: str, recorded: Any, session_id: str | None) -> bool:
    if aspect == "fake":
        offered = config.router.check_satisfiable(recorded, (), ResolveContext(pinned_model=id)).candidates
        # A fake may have a real model's id, as a replayed one does. 0.1.0 marked its fakes only by their prefix.
        return not any(model.id == id and (model.fake or id.startswith("fake:")) for model in offered)
    if (pattern := config.registry.get(id)) is None:
        return False
    if aspect == "version":
        return bool(recorded != pattern.version)
    if aspect == "code":
        return isinstance(pattern, MetaPattern) and code_differs(recorded, pattern._code)
    if aspect == "closure":
        return isinstance(pattern, MetaPattern) and recorded != closure_fingerprint(pattern)
    # The host is asked without the input. If it needs the input, the meta runs again and each step asks instead.
    spec = JobSpec(pattern_id=id, session_id=session_id)
    return bool(recorded != await pin_of(config, ValidatedRequest(pattern, spec, None, "{}")))
