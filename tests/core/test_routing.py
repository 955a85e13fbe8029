import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestral_core import (
    ModelSpecVersionUnsupportedError,
    ResolveContext,
    RoutingError,
    assert_supported_model_spec_version,
    format_routing_explanation,
)
from orchestral_core._internal import to_job_error
from orchestral_core.routing import NoModelForCapabilityError, create_default_capability_router
from tests.core.builders import a_model

CATALOG = [
    a_model("a:1", tier="fast"),
    a_model("a:2", tags=["hd"]),
    a_model("b:1", tier="premium", tags=["hd"]),
    a_model("b:2", capabilities=["translation"]),
]
ROUTER = create_default_capability_router(lambda capability: CATALOG)


def test_a_model_ranked_twice_keeps_its_first_position():
    ranking = ["b:1", "a:1", "b:1"]
    enabled = create_default_capability_router(lambda capability: CATALOG, lambda capability: ranking)
    assert ROUTER.resolve("text-to-image", [], ResolveContext(ranked_models=ranking)).id == "b:1"
    assert enabled.explain("text-to-image").order == ["b:1", "a:1"]


def test_the_catalog_is_read_afresh_and_never_reordered():
    catalog = []
    router = create_default_capability_router(lambda capability: catalog)
    assert not router.check_satisfiable("text-to-image").ok
    catalog += CATALOG
    assert router.resolve("text-to-image", ctx={"rankedModels": ["b:1", "a:1"]}).id == "b:1"
    assert catalog == CATALOG


def test_a_pin_does_not_consult_the_enablement_order():
    router = create_default_capability_router(lambda capability: CATALOG, lambda capability: pytest.fail("asked"))
    assert router.select("text-to-image", [], ResolveContext(pinned_model="a:2")) == (CATALOG[1], "pinned")


def test_an_excluded_pin_fails_a_job_with_its_diagnostic():
    with pytest.raises(RoutingError) as raised:
        ROUTER.resolve("text-to-image", ["hd"], ResolveContext(pinned_model="a:2", exclude_model=["a:2"]))
    error = to_job_error(raised.value)
    assert (error.code, raised.value.model_str) == ("MODEL_EXCLUDED", "a:2")
    assert error.details["diagnostic"]["excludedByRetry"] is True
    assert "pin one of ['b:1']" in error.message


def test_no_model_names_the_request_and_takes_a_remedy():
    error = NoModelForCapabilityError("text-to-image", ["hd"], "tag-mismatch", "Set ACME_KEY.")
    assert str(error).endswith("text-to-image with the tags ['hd'] (tag-mismatch). Set ACME_KEY.")


def test_only_an_unknown_adapter_version_is_refused():
    assert_supported_model_spec_version(a_model("a:1"))
    assert_supported_model_spec_version(a_model("a:1", specification_version="v1"))
    with pytest.raises(ModelSpecVersionUnsupportedError) as raised:
        assert_supported_model_spec_version(a_model("a:1", specification_version="v2"))
    assert raised.value.diagnostic.items() >= {"model": "a:1", "received": "v2"}.items()


ids = st.sampled_from([model.id for model in CATALOG] + ["c:1"])
contexts = st.builds(
    ResolveContext,
    pinnedModel=st.none() | ids,
    rankedModels=st.none() | st.lists(ids),
    excludeModel=st.lists(ids, max_size=2),
    preferProvider=st.sampled_from([None, "", "a", "b"]),
    excludeProvider=st.lists(st.sampled_from("ab"), max_size=1),
    tier=st.sampled_from([None, "fast", "premium"]),
)


@settings(derandomize=True, deadline=None, database=None)
@given(contexts, st.sampled_from([[], ["hd"]]))
def test_a_selected_model_meets_every_condition_and_the_explanation_agrees(ctx, tags):
    explanation = ROUTER.explain("text-to-image", tags, ctx)
    try:
        model, by = ROUTER.select("text-to-image", tags, ctx)
    except RoutingError as error:
        assert f"resolve: throws {error.code}" in format_routing_explanation(explanation)
        return
    assert (explanation.outcome.model, explanation.outcome.by) == (model.id, by)
    assert "text-to-image" in model.capabilities and set(tags) <= set(model.tags)
    assert model.id not in ctx.exclude_model and model.provider not in ctx.exclude_provider
    assert ctx.pinned_model in (None, model.id)
    assert ctx.ranked_models is None or model.id in ctx.ranked_models
