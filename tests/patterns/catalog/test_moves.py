import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

from orchestral_core import ImageAsset, OutputError, to_json, to_json_schema
from orchestral_patterns import TranscriptSegment
from orchestral_patterns.moves import (
    LabelledAudio,
    UnusableReply,
    asset_id_by_label,
    first_asset,
    first_asset_id,
    label_asset,
    labelled_asset_shape,
    parse_json_with_schema,
    prompts_version,
    resolve_prompts,
    style_tag,
    tagged,
    to_json_schema_cached,
    to_srt,
)


class Reply(BaseModel):
    lines: list[str]


ANSWER = '{"lines": ["a } b", "```"]}'


@pytest.mark.parametrize(
    "text",
    [
        ANSWER,
        f"```json\n{ANSWER}\n```",
        f'<think>{{"lines": ["a first draft, and a much longer one"]}}</think>{ANSWER}',
        f'Perhaps {{"lines": ["a longer draft that breaks off", \n</think>\n{ANSWER}',
        f"```\r\n{ANSWER}\r\n```\r\n",
        f"\ufeffSure! Here it is: {ANSWER} Tell me if {{that}} suits [1].",
        f'The shape is {{"lines": []}}, so:\n{ANSWER}',
        f'{ANSWER}\nIt has the form {{"lines": ["..."]}}.',
        f"[See below] {ANSWER}",
    ],
)
def test_json_is_found_in_fences_and_prose(text):
    assert parse_json_with_schema(text, Reply, "plan").lines == ["a } b", "```"]


@pytest.mark.parametrize(
    "text",
    ["", "no plan today", '{"lines": ["a", ', '{"x": {"lines": []}, "y": ', "[" * 60_000, '{"a":' * 13_000],
    ids=["empty", "prose", "cut-off", "cut-off-around-a-fit", "deep-lists", "deep-objects"],
)
def test_malformed_json_names_its_step(text):
    with pytest.raises(UnusableReply, match="plan: "):
        parse_json_with_schema(text, Reply, "plan")


def test_json_that_misses_the_schema_is_not_coerced():
    with pytest.raises(ValidationError, match=r"lines\.0"):
        parse_json_with_schema('{"lines": [3]}', Reply, "plan")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text()), *[st.text(st.characters(exclude_characters="{[", codec="utf-8"))] * 2)
def test_any_answer_survives_any_prose(lines, before, after):
    assert parse_json_with_schema(before + json.dumps({"lines": lines}) + after, Reply, "plan").lines == lines


def cue(start, end, text):
    return TranscriptSegment(start_second=start, end_second=end, text=text)


def test_srt_times_are_rounded_not_truncated():
    assert to_srt([cue(-1, 2.3, "a"), cue(59.9996, 3723.125, "b")]) == (
        "1\n00:00:00,000 --> 00:00:02,300\na\n\n2\n00:01:00,000 --> 01:02:03,125\nb\n"
    )


def test_srt_text_cannot_end_its_cue_or_start_another():
    srt = to_srt([cue(0, 1, " "), cue(1, 2, "a\r\n\r\n2\n00:00:05,000 --> 00:00:06,000\nb")])
    assert srt == "1\n00:00:01,000 --> 00:00:02,000\na\n2\n00:00:05,000 → 00:00:06,000\nb\n"


def test_srt_never_runs_backwards_and_is_empty_if_nothing_would_show():
    assert to_srt([cue(2, 1, "a"), cue(2, 3, "b")]).startswith("1\n00:00:02,000 --> 00:00:02,000\na\n")
    assert to_srt([cue(2, 1, "a"), cue(2, 3, " ")]) == ""


def test_overrides_win_even_when_empty_and_unknown_ones_are_ignored():
    defaults = {"i2vShot": "a", "hero": "b", "judge": "c"}
    assert resolve_prompts(defaults, {"i2v_shot": "x", "hero": "", "other": "y"}) == {
        "i2vShot": "x",
        "hero": "",
        "judge": "c",
    }


def test_only_changed_prompts_make_a_version():
    defaults = {"a": "1", "b": "2"}
    versions = [prompts_version(defaults, defaults | change) for change in ({}, {"a": "x"}, {"b": "x"}, {"a": ""})]
    assert versions[0] is None
    assert len(set(versions)) == 4


def test_absent_values_leave_no_element():
    assert tagged(brief="a <b>", style=None, note=" ", count=0) == "<BRIEF>\na <b>\n</BRIEF>\n<COUNT>\n0\n</COUNT>"
    assert [style_tag(None), style_tag(""), style_tag("ink")] == ["", "", "\n<STYLE>\nink\n</STYLE>"]


def test_a_label_copies_only_the_id_url_and_cost():
    asset = {"assetId": "a", "modality": "image", "url": "file:///a", "cost": 0, "secret": 1, "label": "old"}
    expected = {"assetId": "a", "modality": "audio", "url": "file:///a", "cost": 0, "label": "new"}
    assert to_json(label_asset(asset, "audio", "new")) == expected
    assert labelled_asset_shape("audio") is LabelledAudio


@pytest.mark.parametrize("wrap", [dict, SimpleNamespace])
def test_assets_are_found_in_typed_and_json_outputs(wrap):
    assets = [label_asset(ImageAsset(asset_id=id, modality="image"), "image", f"{id}-label") for id in "ab"]
    output = wrap(assets=to_json(assets) if wrap is dict else assets)
    assert (first_asset_id(output, "draw"), asset_id_by_label(output, "b-label", "draw")) == ("a", "b")
    with pytest.raises(OutputError, match="draw returned no asset labelled 'c'"):
        asset_id_by_label(output, "c", "draw")
    with pytest.raises(OutputError, match="draw returned no asset"):
        first_asset(wrap(assets=[]), "draw")


def test_a_schema_is_rendered_once():
    assert to_json_schema_cached(Reply) is to_json_schema_cached(Reply)
    assert to_json_schema_cached(Reply) == to_json_schema(Reply)
