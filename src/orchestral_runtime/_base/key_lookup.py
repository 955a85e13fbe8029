"""Chooses the key that a job is stored under, when that depends on what the store already holds."""

from dataclasses import replace

from orchestral_core import Pattern
from orchestral_core._internal import session_key
from orchestral_core.record import RowFilter

from .config import Config
from .keys import KEY_LENGTH, digest, with_version
from .requests import ValidatedRequest, key_of
from .routing import pin_of


async def final_key(config: Config, request: ValidatedRequest, key: str, old_key: str | None = None) -> str:
    """Return `key` combined with the pinned model, or the key that 0.1.0 used if the store has that work."""
    spec = request.spec
    if spec.idempotency_key is not None:
        return await _explicit_key(config, spec.idempotency_key, spec.session_id, key)
    if old_key is not None and not await _is_used(config, key, request) and await _is_used(config, old_key, request):
        key = old_key
    if request.pattern.kind != "atomic" or (pin := spec.model or await pin_of(config, request)) is None:
        return key
    if spec.model is None:
        pinned = _with_pin(key, pin, request.pattern)
    elif key == key_of(request):
        pinned, key = key, key_of(replace(request, spec=spec.model_copy(update={"model": None})))
    else:
        return key  # a step's key has the model, and the same job may have an equal step without one
    # A result that the same model made without a pin also satisfies the pinned request.
    is_served = await _model_of_take(config, key) == pin and not await _is_used(config, pinned, request)
    return key if is_served else pinned


async def _model_of_take(config: Config, key: str) -> str | None:
    """Return the model of the key's current take. A job that was replaced while it ran may have called later."""
    if not (calls := await config.store.calls(key=key)):
        return None
    current = {row.id for row in await config.store.rows(RowFilter(key=key)) if not row.retired}
    return next((call for call in reversed(calls) if call.job_id in current), calls[-1]).model


def needs_lookup(config: Config) -> bool:
    """Return whether `final_key` is needed. For most runtimes it is not."""
    return config.resolve_ctx_provider is not None or config.old_keys.are_present is not False


def _with_pin(key: str, pin: str, pattern: Pattern) -> str:
    return with_version(digest(f"{key[:KEY_LENGTH]} {pin}"), pattern)


async def _is_used(config: Config, key: str, request: ValidatedRequest) -> bool:
    family = request.family_of(key)
    return bool(await config.store.rows(RowFilter(key=None if family else key, family=family, limit=1)))


async def _explicit_key(config: Config, given: str, session_id: str | None, key: str) -> str:
    """Return the stored form of an explicit key. Release 0.1.0 stored it without its session."""
    if not await config.old_keys.check(config.store):
        return key
    old = await config.store.rows(RowFilter(key=given))
    if old and all(row.session_id == session_id for row in old):
        return given
    return session_key(given, "") if old and session_id is None else key
