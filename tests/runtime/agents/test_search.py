from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies

from orchestral_adapters.fake import fake_models
from orchestral_core import FindPatternInput, InputError
from orchestral_core.routing import create_default_capability_router
from orchestral_runtime.agents import PatternSearchIndex, SearchRequest, create_pattern_search, find_pattern
from tests.conformance.fixtures import fixture_registry

REGISTRY = fixture_registry([{"id": "acme/sketch", "kind": "atomic"}])


def ids(query, registry=REGISTRY, **options):
    return [match["patternId"] for match in find_pattern(registry, query, **options)["matches"]]


def test_the_development_requests():
    registry, places = fixture_registry(), []
    for line in Path(__file__).with_name("requests.txt").read_text().splitlines()[1:]:
        if line.startswith("["):
            wanted = line.strip("[]")
        else:
            places.append([id == wanted for id in ids(line, registry, k=3)])
    assert sum(any(hits[:1]) for hits in places) >= 0.8 * len(places)
    assert sum(any(hits) for hits in places) >= 0.95 * len(places)


def test_selectors_give_all_that_they_name():
    assert ids(" SELECT: sketch, nope,text-to-image,acme/sketch") == ["acme/sketch", "text-to-image"]
    assert ids("namespace:video-gen:*") == ["text-to-video", "image-to-video", "video-to-video"]
    assert len(ids("meta_*")) == 9
    assert ids("sketch") == ["acme/sketch"]


def test_a_required_word_and_han_text():
    registry = fixture_registry()
    registry.register(replace(REGISTRY.get("acme/sketch"), search_hint="生成水墨画 café"))
    assert ids("+testimonial video") == ["meta_ugc-testimonial"]
    assert ids("+testimon video") == []
    assert ids("+水墨", registry) == ids("画一幅水墨", registry) == ids("CAFE", registry) == ["acme/sketch"]


def test_an_empty_result_says_what_was_dropped():
    registry = fixture_registry(
        [{"id": "acme__x", "kind": "atomic", "exposure": "no-tool"}, {"id": "agent_x", "kind": "agent", "hostOnly": 1}]
    )
    router = create_default_capability_router(get_models=lambda _: list(fake_models().without("text-to-video")))
    result = find_pattern(registry, "select:acme__x,agent_x,text-to-video", router=router)
    assert result["diagnostic"]["droppedBy"] == {"exposure": 1, "hostOnly": 1, "satisfiability": 1, "modality": 0}
    assert (result["totalCandidates"], result["satisfiabilityFiltered"]) == (3, True)
    result = find_pattern(registry, {"query": "text-to-image", "modality": "video"})
    assert (result["filtersApplied"], result["diagnostic"]["droppedBy"]["modality"]) == ({"modality": "video"}, 1)
    assert ids({"query": "*", "kind": "agent"}, registry) == []


def test_a_query_for_a_direct_tool_says_to_call_it():
    asked = FindPatternInput(query="text to image please")
    request = SearchRequest(input=asked, include_only=[], direct_tool_ids=["text-to-image", "image-to-image"])
    assert "have text-to-image among" in create_pattern_search(REGISTRY)(request)["diagnostic"]["suggestion"]


def test_a_match_has_what_a_call_needs():
    (match,) = find_pattern(REGISTRY, "text-to-speech")["matches"]
    assert match["outputs"] == {"modality": "audio", "producesAssets": True}
    assert match["primary"]["inputSchema"]["required"] == ["text"]
    with pytest.raises(InputError):
        find_pattern(REGISTRY, "")


@settings(max_examples=50, derandomize=True, deadline=None)
@given(strategies.text(strategies.characters(codec="utf-8"), min_size=1))
def test_any_text_is_a_query(query):
    assert set(ids(query)) <= {pattern.id for pattern in REGISTRY}


def test_the_index_ranks_by_itself_and_knows_the_trades_words():
    index = PatternSearchIndex(REGISTRY)
    assert [[pattern.id for pattern in index.search(word, 1)] for word in ("IP-Adapter", "InstantID", "qqq")] == [
        ["text-to-image"],
        ["text-to-image"],
        [],
    ]


def test_an_unknown_selection_is_named_in_the_advice():
    assert "no-such" in find_pattern(REGISTRY, "select:no-such")["diagnostic"]["suggestion"]
