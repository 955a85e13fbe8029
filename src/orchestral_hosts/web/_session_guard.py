"""Restricts the runtime to what one session may do."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from orchestral_core import (
    InputError,
    Job,
    JobSpec,
    MetaPattern,
    OrchestralError,
    Pattern,
    RegistryError,
    ResolvedAssetRef,
    input_schema,
    resolve_asset_references,
    resolve_exposure,
    to_json,
    validate,
)
from orchestral_core._internal import index_from_records, off_loop_if_large, resolution_failure
from orchestral_patterns.plan import Plan, validate_plan
from orchestral_runtime import InlineRuntime

from ._bodies import JobRequest
from ._ownership import AssetOwnership


@dataclass(frozen=True)
class SessionGuard:
    """Performs every check between one HTTP caller and the runtime.

    A request passes only if its patterns are exposed and every asset that it names belongs to the session. Anything
    else is reported as not existing, before a job is started or answered.
    """

    runtime: InlineRuntime
    ownership: AssetOwnership
    exposed: Collection[str] | None
    session: str

    def patterns(self) -> list[Pattern]:
        return [pattern for pattern in self.runtime.registry if self._is_exposed(pattern)]

    def pattern(self, pattern_id: str) -> Pattern:
        pattern = self.runtime.registry.get(pattern_id)
        if pattern is None or not self._is_exposed(pattern):
            message = f"no pattern {pattern_id[:200]!r} is offered here. GET /patterns lists those that are."
            raise RegistryError(message, code="PATTERN_NOT_REGISTERED")
        return pattern

    def _is_exposed(self, pattern: Pattern) -> bool:
        if self.exposed is not None:
            return pattern.id in self.exposed
        return pattern.tool is not None and resolve_exposure(pattern.exposure).chat_turn

    async def answer(self, job: Job, ask_id: str, answer: object) -> None:
        # Check all questions instead of `job.waiting`, because sending the same answer twice is not an error.
        if all(question.id != ask_id for question in await self.runtime.store.questions(job.id)):
            message = f"the job has no question {ask_id[:200]!r}. Use an id from the job's waiting list."
            raise OrchestralError(message, code="ASK_NOT_FOUND")
        try:
            await self.ownership.require_all_named(self.session, answer)
        except InputError as error:
            message = "the answer names an asset that is not yours. Choose one that was offered or uploaded."
            raise InputError(message, code="ASK_ANSWER_INVALID", details=error.details) from None
        await self.runtime.answer(ask_id, answer)

    async def spec(self, request: JobRequest) -> JobSpec:
        pattern, key = self.pattern(request.pattern_id), request.idempotency_key
        # The length prefix stops one session and key from spelling the same string as another pair.
        scoped = None if key is None else f"session:{len(self.session)}:{self.session}:{key}"
        spec = JobSpec.model_validate({**dict(request), "session_id": self.session, "idempotency_key": scoped})
        await self.check_input(pattern, request.input)
        given = spec.assets or []
        for asset_id in {ref.asset_id for ref in given}:
            await self.ownership.require(self.session, asset_id)
        assets = [*await self._referenced(pattern, request.input, given), *given]
        await self._check_slots(pattern, assets)
        return spec.model_copy(update={"assets": assets or None})

    async def check_input(self, pattern: Pattern, input: object) -> None:
        self._check_steps(pattern, input)
        await self.ownership.require_all_named(self.session, input)

    def _check_steps(self, pattern: Pattern, input: object) -> None:
        try:
            for step_pattern in _chosen_steps(pattern, input):
                self.pattern(step_pattern)
        except RegistryError as error:
            if pattern.origin == "plan":  # report its other problems, as if only the offered patterns existed
                problems = validate_plan(validate(Plan, input), {each.id: each for each in self.patterns()})
                error.details["problems"] = to_json(problems)
            raise

    async def _referenced(
        self, pattern: Pattern, input: object, given: list[ResolvedAssetRef]
    ) -> list[ResolvedAssetRef]:
        """Resolve the input's handles, and fill any empty required slot with the latest upload."""
        filled = {ref.slot for ref in given}
        needs = [n.model_copy(update={"required": False}) if n.slot in filled else n for n in pattern.asset_needs]
        has_handles = isinstance(input, dict) and bool(input.get("references"))
        if not any(has_handles or need.required for need in needs):
            return []
        index = await off_loop_if_large(index_from_records, await self.runtime.assets.list_context(self.session))
        resolution = resolve_asset_references(input, needs, index)
        if resolution.error is not None:
            raise resolution_failure(resolution.error)
        return resolution.assets

    async def _check_slots(self, pattern: Pattern, assets: list[ResolvedAssetRef]) -> None:
        """Unlike the runtime's slot check, this uses the stored bytes, and rejects a meta before its job exists."""
        needs = {need.slot: need for need in pattern.asset_needs}
        if not needs and pattern.kind != "atomic":
            return  # metas and agents may take assets without declaring slots
        for slot, count in Counter(ref.slot for ref in assets).items():
            if slot not in needs:
                message = f"{slot[:200]!r} is not a slot of {pattern.id}, which has {list(needs)}."
                raise InputError(message, code="UNKNOWN_SLOT", details={"declaredSlots": list(needs)})
            most = 1 if needs[slot].cardinality == "single" else needs[slot].max
            if most is not None and count > most:
                message = f"the slot {slot!r} got {count} assets. Pass at most {most}."
                raise InputError(message, code="CARDINALITY_VIOLATION", details={"slot": slot})
        for ref in set(assets):
            for modality in (await self._stored_modality(ref), ref.modality):
                wanted = needs[ref.slot].modality
                # Audio is often saved in a video container.
                if wanted not in (modality, "other") and (wanted, modality) != ("audio", "video"):
                    message = f"the slot {ref.slot!r} takes {wanted}, but this asset is {modality}. Use another asset."
                    raise InputError(message, code="MODALITY_MISMATCH", details={"slot": ref.slot})

    async def _stored_modality(self, ref: ResolvedAssetRef) -> str:
        try:
            return (await self.runtime.media.stat(ref.asset_id)).modality
        except InputError:  # an adapter may keep its assets elsewhere
            return ref.modality


def _chosen_steps(pattern: Pattern, input: object) -> Sequence[str]:
    """Return the patterns that a caller's own plan would run. A meta whose input names its steps has `check_call`."""
    if not isinstance(pattern, MetaPattern) or pattern.check_call is None or pattern.planned_dispatches is None:
        return ()
    try:
        plan = validate(input_schema(pattern), input)
    except ValueError:
        return ()  # the runtime will reject it, with the reasons
    return pattern.planned_dispatches(plan)
