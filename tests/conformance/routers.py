"""The router that the `router` and `alternatives` vectors describe."""

from orchestral_core import ModelCapability
from orchestral_core.routing import create_default_capability_router


def build_router(given):
    catalog = [build_model(entry, given["capability"]) for entry in given["catalog"]]
    get_order = (lambda capability: given["order"]) if "order" in given else None
    return create_default_capability_router(lambda capability: catalog, get_order)


def build_model(entry, capability):
    provider, _, model_id = entry["id"].partition(":")
    return ModelCapability(
        provider=provider,
        model_id=model_id,
        capabilities=entry.get("capabilities", [capability]),
        tags=entry.get("tags", []),
        tier=entry.get("tier"),
        call=lambda input, ctx: None,
    )
