"""The tags that identify an exception's class in a stored failure."""

_OURS = "orchestral:"
_TAGS_OF_0_1_0 = {
    "OrchestralError": "error",
    "InputError": "input",
    "RegistryError": "registry",
    "ManifestError": "manifest",
    "RoutingError": "routing",
    "ProviderError": "provider",
    "OutputError": "output",
    "BudgetExceeded": "budget",
    "CallOutcomeUnknown": "outcome-unknown",
    "JobFailed": "job-failed",
    "JobPaused": "job-paused",
    "StoreError": "store",
    "OwnershipLost": "ownership-lost",
    "MissingExtraError": "missing-extra",
    "ModelSpecVersionUnsupportedError": "model-spec-version",
    "UnresolvedReferences": "unresolved-references",
    "NoModelForCapabilityError": "no-model",
    "ModelExcludedError": "model-excluded",
    "UnusableReply": "unusable-reply",
    "PlanInvalid": "plan-invalid",
    "CallDeadlineExceeded": "call-deadline",
    "IdempotencyNotSerialisableError": "not-serialisable",
}
"""Release 0.1.0 stored the library's classes by module and name, like any other class."""


def tag_of(kind: type) -> str:
    """Return the tag that a library class declares, or else the class's module and name."""
    own = vars(kind).get("_tag")
    return _OURS + own if isinstance(own, str) else f"{kind.__module__}:{kind.__qualname__}"


def class_of(tag: str) -> type[Exception] | None:
    """Find the class among those already defined. Stored data is never trusted to trigger an import."""
    module, _, name = tag.partition(":")
    if module.startswith("orchestral_") and name in _TAGS_OF_0_1_0:
        tag = _OURS + _TAGS_OF_0_1_0[name]
    kinds = [Exception]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return next((kind for kind in reversed(kinds) if tag_of(kind) == tag), None)
