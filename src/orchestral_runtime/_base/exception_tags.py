"""How a stored failure names the class of its exception."""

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
"""Release 0.1.0 stored our own classes by their module and name, as it did all others."""


def tag_of(kind: type) -> str:
    """The tag that one of our classes declares. Any other class has only its module and its name."""
    own = vars(kind).get("_tag")
    return _OURS + own if isinstance(own, str) else f"{kind.__module__}:{kind.__qualname__}"


def class_of(tag: str) -> type[Exception] | None:
    """The class among those already defined. Nothing is imported on the word of stored data."""
    module, _, name = tag.partition(":")
    if module.startswith("orchestral_") and name in _TAGS_OF_0_1_0:
        tag = _OURS + _TAGS_OF_0_1_0[name]
    kinds = [Exception]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return next((kind for kind in reversed(kinds) if tag_of(kind) == tag), None)
