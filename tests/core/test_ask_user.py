import pytest

from orchestral_core import ImageAsset, InputError, build_ask_user_facade
from tests.core.builders import Count

DRAFTS = [ImageAsset(asset_id=id, modality="image") for id in ("a", "b")]


def answering(answer):
    asked = []

    async def ask(question):
        asked.append((question.kind, question.payload))
        return answer

    return build_ask_user_facade(ask), asked


async def test_confirm():
    ask_user, asked = answering({"confirmed": False, "note": "dropped"})
    assert await ask_user.confirm(title="Go?") is False
    assert asked == [("confirm", {"title": "Go?"})]


async def test_choose():
    ask_user, asked = answering({"chosen": "b"})
    assert await ask_user.choose(title="Which?", options=["a", "b"]) == "b"
    options = [{"label": "a", "value": "a"}, {"label": "b", "value": "b"}]
    assert asked == [("choice", {"title": "Which?", "mode": "single", "options": options})]


async def test_pick_offers_asset_ids_and_returns_the_asset():
    ask_user, asked = answering({"chosen": "b"})
    assert await ask_user.pick(title="Which?", assets=DRAFTS, others=["More"]) is DRAFTS[1]
    offered = [(option["value"], option.get("tag")) for option in asked[0][1]["options"]]
    assert offered == [("a", "image"), ("b", "image"), ("More", None)]


async def test_a_form_keeps_the_type_of_each_value():
    ask_user, asked = answering({"values": {"n": 1, "on": True, "text": "1", "ratio": 0.5}})
    fields = [{"key": "n", "label": "How many", "type": "number", "value": 2}]
    values = await ask_user.form(title="Set up", fields=fields)
    assert [(value, type(value)) for value in values.values()] == [(1, int), (True, bool), ("1", str), (0.5, float)]
    assert asked == [("form", {"title": "Set up", "fields": fields})]


async def test_a_custom_answer_is_parsed_by_its_schema():
    ask_user, _ = answering({"n": 3})
    assert await ask_user.custom("form", {"free": 1}, answer_schema=Count) == Count(n=3)


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (lambda ask: ask.choose("Which?", ["a"]), {"chosen": "z"}),
        (lambda ask: ask.pick("Which?", DRAFTS), {"chosen": "Option 1"}),
        (lambda ask: ask.confirm("Go?"), {"confirmed": 1}),
        (lambda ask: ask.confirm("Go?"), True),
        (lambda ask: ask.form("Set up", []), {"values": {"n": None}}),
        (lambda ask: ask.custom("form", {}, answer_schema=Count), {"n": "3"}),
    ],
)
async def test_an_answer_that_does_not_fit_is_refused_with_a_code(question, answer):
    with pytest.raises(InputError) as raised:
        await question(answering(answer)[0])
    assert raised.value.code == "ASK_ANSWER_INVALID"


@pytest.mark.parametrize(("options", "default"), [([], None), (["a"], "z")])
def test_a_question_that_cannot_be_answered_is_never_put(options, default):
    ask_user, asked = answering({})
    with pytest.raises(InputError):
        ask_user.choose("Which?", options, default=default)
    assert asked == []
