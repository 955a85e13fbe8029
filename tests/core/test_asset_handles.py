import copy
import json
import pickle
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestral_core import (
    AssetKind,
    AssetNeed,
    ImageAsset,
    InputError,
    build_asset_index,
    from_asset_uri,
    project_tool_output_for_model,
    resolve_asset_references,
    set_asset_uri_scheme,
    to_asset_uri,
    to_json,
)
from orchestral_core._internal import index_from_records, resolution_failure, to_job_error
from orchestral_core.memory import InMemoryAssetStore

seeded = settings(derandomize=True, deadline=None, database=None)


def index_of(*annotations, batch=None):
    return build_asset_index({"annotation": a, "orderHint": n, "batchId": batch} for n, a in enumerate(annotations))


INDEX = index_of(
    {"assetId": "secret-1", "modality": "image", "handle": "5"},
    {"assetId": "secret-2", "modality": "image"},
    {"assetId": "secret-3", "modality": "video"},
)
NEEDS = [AssetNeed(slot="firstFrame", modality="image", required=True), AssetNeed(slot="mask", modality="image")]


def resolve(references):
    return resolve_asset_references({"references": references}, NEEDS, INDEX)


def test_a_null_slot_counts_as_omitted():
    assert [ref.handle for ref in resolve({"firstFrame": None, "mask": None}).assets] == ["image_2"]


@pytest.mark.parametrize("value", [5, 0, False, {}, {"handle": "image_2"}, [None], [["image_2"]]])
def test_a_handle_that_is_no_string_is_not_found(value):
    assert resolve({"mask": value}).error.code == "HANDLE_NOT_FOUND"


@pytest.mark.parametrize("references", ["5", ["5"]])
def test_handles_without_a_slot_are_refused_and_not_replaced_by_the_latest(references):
    assert resolve(references).error.code == "UNKNOWN_SLOT"


def test_a_slot_may_be_spelt_in_snake_case_but_not_both_ways():
    assert [(ref.slot, ref.handle) for ref in resolve({"first_frame": "5"}).assets] == [("firstFrame", "5")]
    assert resolve({"first_frame": "5", "firstFrame": "image_2"}).error.slot == "first_frame"


@pytest.mark.parametrize(
    ("references", "code", "advice"),
    [
        ({"source": "5"}, "UNKNOWN_SLOT", "['firstFrame', 'mask']"),
        ({"firstFrame": " "}, "REQUIRED_ASSET_MISSING", "such as 5, image_2."),
        ({"mask": "image_9"}, "HANDLE_NOT_FOUND", "such as 5, image_2, video_1."),
        ({"mask": "video_1"}, "MODALITY_MISMATCH", "takes image, but video_1 is video"),
        ({"mask": ["5", "5"]}, "CARDINALITY_VIOLATION", "at most 1"),
    ],
)
def test_a_failure_says_what_to_do_and_shows_no_asset_id(references, code, advice):
    error = resolve(references).error
    failure = resolution_failure(error)
    assert isinstance(failure, InputError) and advice in failure.message
    assert (failure.code, failure.details, failure.error) == (code, to_json(error), error)
    assert pickle.loads(pickle.dumps(failure)).error == error
    assert "secret" not in to_job_error(failure).model_dump_json()


async def test_an_index_of_records_has_the_stores_handles_and_no_hidden_asset():
    store = InMemoryAssetStore()
    for id, referenceable in [("a", False), ("b", True), ("c", False), ("a", True)]:
        asset = {"assetId": id, "modality": "image", "origin": "upload", "referenceable": referenceable, "batchId": "x"}
        await store.record("c", asset)
    index = index_from_records(await store.list_context("c", include_non_referenceable=True))
    batch = index.query("image", "latestBatchOfModality")
    assert [(entry.asset_id, entry.handle) for entry in batch] == [("a", "image_2"), ("b", "image_1")]


modalities = st.sampled_from(["image", "video"])


@seeded
@given(st.lists(st.tuples(modalities, st.integers(1, 6)), unique=True, max_size=6), st.lists(modalities, max_size=8))
def test_minting_never_collides_with_handles_that_were_supplied(taken, fresh):
    supplied = [{"assetId": f"{kind}{n}", "modality": "audio", "handle": f"{kind}_{n}"} for kind, n in taken]
    minted = [{"assetId": f"new{n}", "modality": kind} for n, kind in enumerate(fresh)]
    index = index_of(*supplied, *minted)
    assert [index.resolve(e.handle).asset_id for e in index.all()] == [a["assetId"] for a in supplied + minted]


@seeded
@given(st.text())
def test_any_handle_survives_its_uri(handle):
    assert to_asset_uri(handle).isascii()
    assert from_asset_uri(to_asset_uri(handle)) == handle


@pytest.mark.parametrize("scheme", ["asset", "1a://", "asset://\n"])
def test_a_bad_uri_scheme_is_refused_with_a_code(scheme):
    with pytest.raises(InputError) as raised:
        set_asset_uri_scheme(scheme)
    assert (raised.value.code, to_asset_uri("a")) == ("ASSET_URI_SCHEME_INVALID", "asset://a")


def test_projection_strips_ids_from_an_output_without_an_assets_list():
    output = {"assetId": "a", "shots": [{"n": 1, "frame": ImageAsset(asset_id="b", modality="image")}]}
    assert project_tool_output_for_model(output) == {"shots": [{"n": 1, "frame": {"modality": "image"}}]}


keys = st.sampled_from(["assets", "handle", "modality", "from", "role", "label"])
outputs = st.recursive(
    st.sampled_from([None, 1, "image"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner).map(lambda d: d | {"assetId": "secret"}),
    max_leaves=12,
)


@seeded
@given(outputs)
def test_projection_leaks_no_id_at_any_depth_and_leaves_the_output_alone(output):
    before = copy.deepcopy(output)
    assert "secret" not in json.dumps(project_tool_output_for_model(output))
    assert output == before


@pytest.mark.parametrize("kind", get_args(AssetKind))
def test_projection_keeps_every_kind_of_asset(kind):
    shown = project_tool_output_for_model({"assets": [{"assetId": "a", "handle": "h", "modality": kind}]})
    assert shown == {"assets": [{"handle": "h", "uri": "asset://h", "modality": kind}]}
