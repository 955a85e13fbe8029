"""What users do every day, judged by the provider's bill."""

import asyncio
import itertools
import random
import secrets
import time
import uuid
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter, itemgetter
from random import randint

import pytest
import uvloop
from pydantic import BaseModel

from orchestral_core import ExecutionContext, Policy, ProviderError, ResolveContext, meta, parallel
from orchestral_core.memory import InMemoryJobStore
from orchestral_runtime._replay import divergence
from orchestral_runtime.testing import ScriptedAnswers
from tests.runtime.helpers import Line, Provider, make_runtime, recipe, request, said, say

A_DOLLAR = Policy(prices={"acme": 1})
YES = {"confirmed": True}


def down():
    return ProviderError(kind="unusable")


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(divergence, "PATIENCE_SECONDS", 0.3)


@recipe()
async def seeded_scenes(ctx, text):
    for n in range(int(text)):
        await said(ctx, f"{n} {await ctx.compute(f'seed-{n}', lambda: random.random())}", step_id=f"scene-{n}")


@recipe()
async def rows(ctx, text):
    return await parallel(said(ctx, name, step_id=f"row-{n}") for n, name in enumerate(text.split()))


async def test_a_resume_after_a_budget_stop_pays_for_the_rest_alone(open_store):
    provider = Provider()
    async with make_runtime(provider, seeded_scenes, policy=A_DOLLAR, store=open_store()) as runtime:
        job = await runtime.submit_job(request(seeded_scenes, "11", budget=10))
        job = await runtime.resume_job(job.id, budget=50)
        assert (job.status, len(provider.calls), (await runtime.spend(job.id)).total) == ("done", 11, 11)


async def test_redoing_one_scene_of_ten_is_one_call(open_store):
    provider = Provider()
    async with make_runtime(provider, seeded_scenes, store=open_store()) as runtime:
        job = await runtime.submit_job(request(seeded_scenes, "10"))
        job = await runtime.resume_job(job.id, redo=["scene-0"])
        assert provider.calls[10:] == provider.calls[:1]
        await runtime.resume_job(job.id, redo=["seed-4"])
    assert [call.split()[0] for call in provider.calls[11:]] == ["4"]


async def test_deleting_one_row_of_twenty_costs_nothing(open_store):
    provider, names = Provider(), [f"sku-{n}" for n in range(20)]
    async with make_runtime(provider, rows, store=open_store()) as runtime:
        first = await runtime.run(rows, {"text": " ".join(names)})
        assert await runtime.run(rows, {"text": " ".join(names[1:])}) == first[1:]
    assert sorted(provider.calls) == sorted(names)


@pytest.mark.parametrize("pattern", [say, rows], ids=["atomic", "meta"])
async def test_a_queue_that_retries_an_uncertain_job_makes_no_call(open_store, pattern):
    provider = Provider(script={"x": [TimeoutError(), TimeoutError()]})
    async with make_runtime(provider, rows, store=open_store()) as runtime:
        jobs = [await runtime.submit_job(request(pattern)) for _ in range(3)]
        assert ({job.error.code for job in jobs}, provider.calls) == ({"CALL_OUTCOME_UNKNOWN"}, ["x"])
        assert [line.status for line in (await runtime.quote(request(pattern))).lines] == ["unservable"]
        first, second = [await runtime.resume_job(jobs[0].id) for _ in range(2)]
        assert (first.id, provider.calls) == (second.id, ["x", "x"])
        assert (await runtime.resume_job(second.id)).status == "done"


async def test_a_queue_that_retries_a_job_does_not_refill_its_budget(open_store):
    provider = Provider()
    async with make_runtime(provider, rows, policy=A_DOLLAR, store=open_store()) as runtime:
        for budget, paid in ((1, 1), (1, 1), (1, 1), (2, 2), (3, 3)):
            job = await runtime.submit_job(request(rows, "a b c", budget=budget))
            assert len(provider.calls) == (await runtime.spend(job.id)).total == paid
    assert job.status == "done"


def approval(prompt, depth, **options):
    """Drafts, then asks from `depth` metas down, then produces."""

    def asking(level):
        @recipe(f"meta_ask-{level}")
        async def ask(ctx, text):
            return await (ctx.step(f"meta_ask-{level - 1}", {}) if level > 1 else ctx.ask_user.confirm("Use it?"))

        return ask

    @recipe(**options)
    async def post(ctx, text):
        draft = await said(ctx, prompt, step_id="draft")
        await (ctx.step(f"meta_ask-{depth}", {}) if depth else ctx.ask_user.confirm("Use it?"))
        return await said(ctx, f"produce {draft}")

    return [post, *(asking(level + 1) for level in range(depth))]


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize(("prompt", "bill"), [("edgy", ["fox", "edgy"]), ("fox", ["fox", "produce fox!1"])])
async def test_an_approval_outlives_a_deploy_only_if_its_draft_does(open_store, depth, prompt, bill):
    provider = Provider()
    async with make_runtime(provider, *approval("fox", depth), store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job({"pattern_id": "meta_test"})
    async with make_runtime(
        provider, *approval(prompt, depth, version=2), store=open_store(), ask_user="park"
    ) as runtime:
        await runtime.answer(job.waiting[0].id, YES)
        again = await runtime.wait_job(job.id)
    assert provider.calls == bill
    assert len(again.waiting) == (prompt == "edgy") and job.waiting[0] not in again.waiting


async def test_a_changed_prompt_in_unchanged_source_stops_the_job_until_it_is_resumed(open_store):
    provider = Provider()
    async with make_runtime(provider, *approval("fox", 0), store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job({"pattern_id": "meta_test"})
    async with make_runtime(provider, *approval("edgy", 0), store=open_store(), ask_user="park") as runtime:
        await runtime.answer(job.waiting[0].id, YES)
        error = (await runtime.wait_job(job.id)).error
        assert (error.code, error.details["step"], error.details["field"]) == ("REPLAY_DIVERGED", "draft", "input.text")
        assert (await runtime.submit_job({"pattern_id": "meta_test"})).error.code == "REPLAY_DIVERGED"
        assert provider.calls == ["fox"]
        assert (await runtime.resume_job(job.id)).outcome == "paused"
    assert provider.calls == ["fox", "edgy"]


async def test_no_except_or_retry_goes_on_from_a_divergence():
    ticks = itertools.count()

    @recipe("meta_inner")
    async def inner(ctx, text):
        await said(ctx, f"draft {next(ticks)}")
        await ctx.ask_user.confirm("Go?")

    @recipe()
    async def stubborn(ctx, text):
        try:
            await ctx.step(inner, {}, retry={"kind": "fixed", "maxAttempts": 3})
        except Exception:
            await said(ctx, "instead")

    provider = Provider()
    async with make_runtime(provider, inner, stubborn, ask_user="park") as runtime:
        job = await runtime.submit_job(request(stubborn))
        await runtime.answer(job.waiting[0].id, YES)
        assert ((await runtime.wait_job(job.id)).error.code, provider.calls) == ("REPLAY_DIVERGED", ["draft 0"])


def new_seed(limit=10**9):
    return randint(0, limit)


def imports_its_own():
    import random

    return random.random()


GENERATOR, COUNTER = random.Random(), itertools.count()
DRAWS = [
    random.random,
    time.time_ns,
    GENERATOR.random,
    partial(random.randrange, 10**9),
    lambda: GENERATOR.randrange(10**9),
    lambda: secrets.token_hex(8),
    lambda: str(uuid.uuid4()),
    lambda: datetime.now(UTC).isoformat(),
    lambda: [new_seed() for _ in range(2)],
    imports_its_own,
]


@pytest.mark.parametrize(("function", "keep"), [*((each, False) for each in DRAWS), (lambda: next(COUNTER), True)])
async def test_a_draw_keeps_its_value_on_a_resubmit(function, keep):
    @recipe()
    async def drawn(ctx, text):
        await said(ctx, str(await ctx.compute("draw", function, keep=keep)))
        await said(ctx, "last")

    provider = Provider(script={"last": [down()]})
    runtime = make_runtime(provider, drawn)
    assert [(await runtime.submit_job(request(drawn))).status for _ in range(2)] == ["error", "done"]
    assert len(provider.calls) == 3


async def test_computes_that_follow_a_redone_step_are_not_stale(tmp_path):
    @recipe()
    async def follows(ctx, text):
        draft = await said(ctx, "draft", step_id="draft")
        await ctx.compute("save", lambda: (tmp_path / "draft").write_text(draft))
        read = await ctx.compute("read", (tmp_path / "draft").read_text)
        return [read, await ctx.compute("pick", lambda: random.choice([draft]))]

    runtime = make_runtime(Provider(), follows)
    job = await runtime.submit_job(request(follows))
    assert (await runtime.resume_job(job.id, redo=["draft"])).output == ["draft!2", "draft!2"]


async def test_equal_steps_in_nested_metas_never_share_a_take(open_store):
    @recipe("meta_take")
    async def take(ctx, text):
        return await said(ctx, "logo")

    @recipe()
    async def takes(ctx, text):
        made = []
        for name in text:
            made.append(await ctx.step(take, {"text": name}))
            await ctx.ask_user.confirm("More?")
        return made

    provider = Provider()
    async with make_runtime(provider, take, takes, store=open_store(), ask_user="park") as runtime:
        for names in ("ab", "cab", "b"):
            job = await runtime.submit_job(request(takes, names))
            while job.waiting:
                await runtime.answer(job.waiting[0].id, YES)
                job = await runtime.wait_job(job.id)
            assert len(set(job.output)) == len(names)
    assert provider.calls == ["logo"] * 3


async def test_a_finished_meta_runs_again_for_new_code_inside_it_and_pays_for_the_change(open_store):
    @recipe("meta_inner")
    async def before(ctx, text):
        return [await said(ctx, "kept"), await said(ctx, "old")]

    @recipe("meta_inner")
    async def after(ctx, text):
        return [await said(ctx, "new"), await said(ctx, "kept")]

    @recipe()
    async def outer(ctx, text):
        return await ctx.step("meta_inner", {})

    provider, outputs = Provider(), []
    for inner in (before, after):
        async with make_runtime(provider, inner, outer, store=open_store()) as runtime:
            outputs += [await runtime.run(outer, {}), await runtime.run(outer, {}, idempotency_key="order-1")]
    assert outputs == [["kept!1", "old!1"], ["kept!1", "old!1"], ["new!1", "kept!1"], ["kept!1", "old!1"]]


async def test_run_runs_the_pattern_that_it_is_given():
    @recipe()
    async def edited(ctx, text):
        return "edited"

    runtime = make_runtime(Provider(), rows)
    assert [await runtime.run(pattern, {"text": "a"}) for pattern in (rows, edited)] == [["a!1"], "edited"]


@pytest.mark.parametrize("pattern", [say, rows], ids=["atomic", "meta"])
@pytest.mark.parametrize("name", ["stand:in", "acme:one"])
async def test_a_fakes_result_does_not_serve_a_runtime_without_it(open_store, pattern, name):
    fake, real, other = Provider(name, fake=True), Provider("acme:one"), Provider("acme:two")
    for provider in (fake, real, other):
        async with make_runtime(provider, rows, store=open_store(), policy=A_DOLLAR) as runtime:
            quote = await runtime.quote(request(pattern))
            job = await runtime.submit_job(request(pattern))
        assert job.status == "done" and (quote.total == 0) == (provider is other)
    assert (fake.calls, real.calls, other.calls) == (["x"], ["x"], [])


@pytest.mark.parametrize("pattern", [say, rows], ids=["atomic", "meta"])
@pytest.mark.parametrize("could_pin_before", [True, False])
async def test_each_pinned_model_is_paid_once(open_store, pattern, could_pin_before):
    one, two = Provider("acme:one"), Provider("acme:two")
    for pin in (None, "acme:one", "acme:two", "acme:one", "acme:two"):
        options = {"resolve_ctx_provider": lambda spec, pin=pin: ResolveContext(pinned_model=pin)}
        options = options if pin or could_pin_before else {}
        async with make_runtime(one, two, rows, store=open_store(), **options) as runtime:
            assert (await runtime.submit_job(request(pattern))).status == "done"
    assert (one.calls, two.calls) == (["x"], ["x"])


async def test_fresh_with_a_key_is_one_new_take(open_store):
    provider = Provider()
    async with make_runtime(provider, store=open_store()) as runtime:
        await runtime.submit_job(request(idempotency_key="click"))
        again = request(idempotency_key="click", fresh=True)
        jobs = [
            *await asyncio.gather(runtime.submit_job(again), runtime.submit_job(again)),
            await runtime.submit_job(again),
        ]
    assert {job.output["text"] for job in jobs} == {"x!2"}


async def test_an_explicit_key_belongs_to_its_session(open_store):
    async with make_runtime(Provider(), store=open_store()) as runtime:
        for session in ("ada", "bob", None, "ada"):
            job = await runtime.submit_job(request(text=str(session), session_id=session, idempotency_key="request-1"))
            assert (job.output["text"], job.idempotency_key) == (f"{session}!1", "request-1")


async def test_a_resume_that_never_began_hides_nothing_from_the_next():
    class Quota:
        is_spent = False

        def before_dispatch(self, spec):
            return {"code": "QUOTA", "message": "Over the quota."} if self.is_spent else None

    provider, quota = Provider(), Quota()
    runtime = make_runtime(provider, seeded_scenes, policy=A_DOLLAR, middleware=[quota])
    job = await runtime.submit_job(request(seeded_scenes, "3", budget=2))
    quota.is_spent = True
    assert (await runtime.resume_job(job.id)).error.code == "QUOTA"
    quota.is_spent = False
    assert ((await runtime.resume_job(job.id, budget=3)).status, len(provider.calls)) == ("done", 3)


async def test_a_second_resume_finds_the_first_across_versions(open_store):
    provider = Provider()
    async with make_runtime(provider, seeded_scenes, policy=A_DOLLAR, store=open_store()) as runtime:
        job = await runtime.submit_job(request(seeded_scenes, "3", budget=1))
    ids = set()
    for version in (2, 2, 3):
        async with make_runtime(
            provider, replace(seeded_scenes, version=version), store=open_store(), policy=A_DOLLAR
        ) as runtime:
            ids.add((await runtime.resume_job(job.id, budget=9)).id)
    assert (len(ids), len(provider.calls)) == (1, 3)


@pytest.mark.parametrize("ids", [("idea", "idea-try-2"), (None, None)], ids=["named", "equal"])
async def test_a_redo_covers_the_steps_own_retries(ids):
    @recipe()
    async def retrying(ctx, text):
        try:
            return await said(ctx, "idea", step_id=ids[0])
        except ProviderError:
            return await said(ctx, "idea", step_id=ids[1])

    runtime = make_runtime(Provider(script={"idea": [down(), None, down()]}), retrying)
    job = await runtime.submit_job(request(retrying))
    assert (await runtime.resume_job(job.id, redo=[ids[0] or "test__say#0"])).output == "idea!4"


async def test_a_set_has_one_key_in_any_order():
    class Brief(BaseModel):
        sizes: set[int]

    @meta("meta_sizes")
    async def sized(input: Brief, ctx: ExecutionContext) -> int:
        return len(input.sizes)

    one, other = Brief(sizes={0, 8}), Brief(sizes={8, 0})
    assert list(one.sizes) != list(other.sizes)
    runtime = make_runtime(sized)
    jobs = [await runtime.submit_job({"pattern_id": sized.id, "input": brief}) for brief in (one, other)]
    assert jobs[0].id == jobs[1].id


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def test_a_replay_waits_for_a_branch_that_is_busy_for_many_turns(new_loop):
    @meta("meta_busy")
    async def busy(input: Line, ctx: ExecutionContext) -> bool:
        ended = []

        async def branch(name, turns):
            await said(ctx, name)
            for _ in range(turns):
                await asyncio.sleep(0)
            ended.append(name)

        await asyncio.gather(branch("a", 2000), branch("b", 0))
        await said(ctx, "".join(ended))
        return await ctx.ask_user.confirm("Use it?")

    async def main():
        provider = Provider(script={"b": [lambda ctx: asyncio.sleep(0.05)]})
        async with make_runtime(provider, busy, ask_user="park") as runtime:
            job = await runtime.submit_job(request(busy))
            await runtime.answer(job.waiting[0].id, YES)
            assert ((await runtime.wait_job(job.id)).status, provider.calls) == ("done", ["a", "b", "ab"])

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())


async def test_reserves_rise_once_a_call_has_cost_more_than_its_price():
    @recipe()
    async def gallery(ctx, text):
        await said(ctx, "trial")
        await parallel(said(ctx, str(n)) for n in range(20))

    async def dearly(ctx):
        return {"text": "dear", "cost": 0.5}

    provider = Provider(script={text: [dearly] for text in ["trial", *map(str, range(20))]})
    runtime = make_runtime(provider, gallery, policy=Policy(budget=2, prices={"acme": 0.05}))
    job = await runtime.submit_job(request(gallery))
    assert (job.error.code, len(provider.calls)) == ("BUDGET_EXCEEDED", 4)


async def test_a_secret_reaches_the_model_through_steps_and_answers_and_is_never_stored():
    secret = "hunter2-hunter2"

    @recipe()
    async def echo(ctx, text):
        first = await said(ctx, text)
        typed = await ctx.ask_user.form("More?", [{"key": "note", "label": "Note", "type": "text"}])
        return await said(ctx, f"{first} {typed['note']}")

    provider, answers = Provider(), ScriptedAnswers({"note": secret})
    runtime = make_runtime(provider, echo, policy=Policy(secrets=[secret]), ask_user=answers)
    assert await runtime.run(echo, {"text": secret}) == "[redacted]!1 [redacted]!1"
    assert provider.calls == [secret, f"{secret}!1 {secret}"]
    assert not [text async for text in runtime.store.texts() if secret in text]


async def test_a_secret_reaches_a_check_and_a_submitted_jobs_reader():
    secret, checked = "hunter2-hunter2", []

    @recipe()
    async def echo(ctx, text):
        job = await ctx.submit_job(request(say, text))
        await said(ctx, job.output["text"], check=lambda output: checked.append(output.text))

    await make_runtime(Provider(), echo, policy=Policy(secrets=[secret])).run(echo, {"text": secret})
    assert checked == [f"{secret}!1!1"]


async def test_an_approval_of_a_fakes_draft_does_not_pass_to_a_real_one(open_store):
    @recipe()
    async def approved(ctx, text):
        await said(ctx, text)
        await ctx.ask_user.confirm("Publish?")

    async def real_draft(ctx):
        return {"text": "another draft"}

    async with make_runtime(Provider("stand:in", fake=True), approved, store=open_store(), ask_user="park") as runtime:
        job = await runtime.submit_job(request(approved))
    real = Provider(script={"x": [real_draft]})
    async with make_runtime(real, approved, store=open_store(), ask_user="park") as runtime:
        await runtime.answer(job.waiting[0].id, YES)
        assert (await runtime.wait_job(job.id)).waiting[0].id != job.waiting[0].id


async def test_a_fresh_submit_takes_nothing_from_a_failed_job_of_another_version():
    provider, store = Provider(), InMemoryJobStore()
    for version, options in ((1, {"budget": 1}), (2, {"fresh": True})):
        pattern = replace(seeded_scenes, version=version)
        async with make_runtime(provider, pattern, store=store, policy=A_DOLLAR) as runtime:
            await runtime.submit_job(request(pattern, "2", **options))
    assert len(set(provider.calls)) == 3


@dataclass
class Brand:
    tone: str


def advert(setting, tone_of, runs):
    @recipe()
    async def pattern(ctx, text):
        runs.append(text)
        return [await said(ctx, "logo"), await said(ctx, tone_of(setting))]

    return pattern


@pytest.mark.parametrize(
    "settings",
    [
        [("calm", str), ("loud", str)],
        [({"tone": "calm"}, itemgetter("tone")), ({"tone": "loud"}, itemgetter("tone"))],
        [(Brand("calm"), attrgetter("tone")), (Brand("loud"), attrgetter("tone"))],
        [
            (None, lambda _: "calm"),
            (None, lambda _: "loud"),
        ],
    ],
    ids=["text", "dict", "dataclass", "function"],
)
async def test_two_metas_from_one_factory_do_not_return_each_others_result(settings):
    provider, runs = Provider(), []
    runtime = make_runtime(provider, advert(*settings[0], runs))
    outputs = [await runtime.run(advert(*settings[number], runs), {}) for number in (0, 1, 1, 0)]
    assert outputs == [["logo!1", f"{tone}!1"] for tone in ("calm", "loud", "loud", "calm")]
    assert len(runs) == 3


@pytest.mark.parametrize("stop", ["failure", "question"])
@pytest.mark.parametrize(("has_tagline", "caption"), [(False, "NAME!1"), (True, "NAME!1 TAGLINE!1")])
async def test_a_deploy_runs_a_compute_again_only_if_a_step_before_it_is_gone(stop, has_tagline, caption):
    captions = []

    def poster(names, version):
        @recipe(version=version)
        async def pattern(ctx, text):
            parts = await parallel(said(ctx, name) for name in names)
            made = await ctx.compute("caption", lambda: captions.append(parts) or " ".join(parts).upper())
            await (said(ctx, "last") if stop == "failure" else ctx.ask_user.confirm("Print it?"))
            return made

        return pattern

    provider, options = Provider(script={"last": [down()]}), {"store": InMemoryJobStore(), "ask_user": "park"}
    async with make_runtime(provider, poster(["name", "tagline"], 1), **options) as runtime:
        job = await runtime.submit_job({"pattern_id": "meta_test"})
    async with make_runtime(provider, poster(["name", "tagline"][: 1 + has_tagline], 2), **options) as runtime:
        job = await runtime.resume_job(job.id) if stop == "failure" else job
        while job.waiting:
            await runtime.answer(job.waiting[0].id, YES)
            job = await runtime.wait_job(job.id)
    assert (job.output, len(captions)) == (caption, 2 - has_tagline)


async def test_the_order_of_an_inputs_keys_does_not_excuse_a_divergence():
    class Order(BaseModel):
        counts: dict[str, int]

    @meta("meta_order")
    async def order(input: Order, ctx: ExecutionContext) -> str:
        await said(ctx, str(random.random()))
        return await said(ctx, "last")

    provider = Provider(script={"last": [down()]})
    runtime = make_runtime(provider, order)
    for counts in ({"a": 1, "b": 2}, {"b": 2, "a": 1}):
        job = await runtime.submit_job({"pattern_id": order.id, "input": {"counts": counts}, "idempotency_key": "k"})
    assert (job.error.code, len(provider.calls)) == ("REPLAY_DIVERGED", 2)
