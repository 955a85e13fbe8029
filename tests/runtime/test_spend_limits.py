import asyncio
import math
from datetime import UTC, date, datetime, timedelta

import pytest

from orchestral_core import (
    InputError,
    JobSpec,
    Policy,
    ProviderError,
    RetryPolicy,
    SpendLimit,
    SpendLimitExceeded,
)
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, say, until


def limited(*limits, **options):
    return Policy(**{"prices": {"acme": 0.1}, "spend_limits": limits} | options)


def codes(jobs):
    return [job.error and job.error.code for job in jobs]


STOP = "SPEND_LIMIT_EXCEEDED"


@pytest.mark.parametrize("per", [None, "session", "metadata.team"])
async def test_each_group_spends_its_amount_and_jobs_without_one_share_a_group(per, open_store):
    provider = Provider()
    async with make_runtime(provider, store=open_store(), policy=limited(SpendLimit(0.3, per=per))) as runtime:
        labels = [{"session_id": name, "metadata": name and {"team": name}} for name in ("ada", "bob", None)]
        specs = [request(text=f"{n} {each}", **each) for each in labels for n in range(5)]
        jobs = await asyncio.gather(*map(runtime.submit_job, specs))
        report = await runtime.spend_report([per] if per else [])
    assert len(provider.calls) == codes(jobs).count(None) == (9 if per else 3)
    assert set(codes(jobs)) == {None, STOP}
    assert [(row.calls, row.total) for row in report] == [(3, 0.3)] * (3 if per else 1)


async def test_an_empty_session_does_not_open_a_group_of_its_own(open_store):
    policy = limited(SpendLimit(0.1, per="session"))
    async with make_runtime(Provider(), store=open_store(), policy=policy) as runtime:
        specs = [request(text="a"), request(text="b", session_id="")]
        assert codes([await runtime.submit_job(spec) for spec in specs]) == [None, STOP]


@pytest.mark.parametrize(
    ("period", "now", "renews"), [("day", "2028-02-28", "2028-02-29"), ("month", "2027-12-31", "2028-01-01")]
)
async def test_a_stopped_job_says_when_the_limit_renews_and_then_resumes(period, now, renews, open_store, monkeypatch):
    @recipe()
    async def two(ctx, text):
        return [await said(ctx, "a"), await said(ctx, "b", retry=RetryPolicy.fixed(3))]

    provider, renewal = Provider(), int(datetime.fromisoformat(f"{renews}T00:00Z").timestamp() * 1000)
    policy = limited(SpendLimit(0.1, per="session", period=period))
    async with make_runtime(provider, two, store=open_store(), policy=policy) as runtime:
        monkeypatch.setattr("orchestral_runtime._atomic.call.now_ms", lambda: renewal - 1)
        job = await runtime.submit_job(request(two, session_id="ada"))
        assert f"$0.1 limit a {period} for session 'ada'" in job.error.message and renews in job.error.message
        expected = {"per": "session", "group": "ada", "period": period, "limit": 0.1, "used": 0.1, "renewsAt": renewal}
        assert job.error.details.items() >= expected.items()
        assert [event.type async for event in runtime.events(job.id)].count("job:step-started") == 2
        monkeypatch.setattr("orchestral_runtime._atomic.call.now_ms", lambda: renewal)
        assert (await runtime.resume_job(job.id)).output == ["a!1", "b!1"]
        assert [row.group["day"] for row in await runtime.spend_report("day")] == [now, renews]


async def test_an_uncertain_call_keeps_its_reserve_and_deleting_refills_nothing(open_store):
    script = {"lost": [ProviderError(kind="uncertain")], "refused": [ProviderError(kind="refused")]}
    async with make_runtime(Provider(script=script), store=open_store(), policy=limited(SpendLimit(0.2))) as runtime:
        jobs = [await runtime.submit_job(request(text=text, session_id="ada")) for text in ("refused", "lost", "a")]
        assert codes(jobs) == ["PROVIDER_REFUSED", "CALL_OUTCOME_UNKNOWN", None]
        await runtime.prune(0)
        assert codes([await runtime.submit_job(request(text="b"))]) == [STOP]
        (row,) = await runtime.spend_report()
        assert (row.calls, row.total, row.known, row.unknown_calls, row.reserved) == (3, None, 0.1, 1, 0.1)
        await runtime.settle((await runtime.uncertain_calls())[0].id, billed=False)
        await runtime.delete_session("ada")
        assert codes([await runtime.submit_job(request(text=text)) for text in "bc"]) == [None, STOP]


async def test_a_new_limit_counts_earlier_calls_and_those_of_runtimes_without_it(open_store):
    free = make_runtime(Provider(), store=open_store(), policy=limited())
    bound = make_runtime(Provider(), store=open_store(), policy=limited(SpendLimit(0.3, period="month")))
    async with free, bound:
        turns = zip((free, bound, free, bound), "abcd", strict=True)
        assert codes([await runtime.submit_job(request(text=text)) for runtime, text in turns]) == [*[None] * 3, STOP]


async def test_a_job_can_carry_a_limit_of_its_own():
    async with make_runtime(Provider(), policy=limited()) as runtime:

        async def submit(text, team, usd):
            return await runtime.submit_job(request(text=text, metadata={"team": team}, metadata_budgets={"team": usd}))

        jobs = [await submit("a", "red", 0.1), await submit("b", "red", 0.1), await submit("c", "blue", 0.1)]
        assert codes([*jobs, await runtime.resume_job(jobs[1].id)]) == [None, STOP, None, STOP]
        assert (await runtime.resume_job(jobs[1].id, metadata_budgets={"team": 0.2})).status == "done"


async def test_the_amount_may_be_a_function_of_the_group():
    plans, provider = {"ada": 0.1, "bob": math.inf, None: 0}, Provider()
    async with make_runtime(provider, policy=limited(SpendLimit(plans.get, per="session"))) as runtime:
        sessions = ["ada", "ada", "bob", "bob", None, "eve"]
        jobs = [await runtime.submit_job(request(text=str(n), session_id=name)) for n, name in enumerate(sessions)]
        assert codes(jobs) == [None, STOP, None, None, STOP, "POLICY_INVALID"]
        plans["ada"] = 1
        assert (await runtime.resume_job(jobs[1].id)).status == "done"
    assert sorted(provider.calls) == list("0123")


async def test_a_refused_call_takes_nothing_from_the_budget_and_can_be_caught():
    @recipe()
    async def thrifty(ctx, text):
        try:
            return await said(ctx, "dear")
        except SpendLimitExceeded:
            return await said(ctx, "cheap")

    prices = {"acme": lambda input: 1.0 if input.text == "dear" else 0.25}
    async with make_runtime(Provider(), thrifty, policy=limited(SpendLimit(0.5), prices=prices, budget=1)) as runtime:
        assert (await runtime.submit_job(request(thrifty))).output == "cheap!1"


async def test_a_billed_model_needs_a_price_and_an_unbilled_one_is_never_stopped():
    for provider, code in (Provider(), STOP), (Provider(billed=False), None):
        async with make_runtime(provider, policy=limited(SpendLimit(0), prices={})) as runtime:
            assert codes([await runtime.submit_job(request())]) == [code]
        assert len(provider.calls) == (code is None)


@pytest.mark.parametrize("as_step", [False, True])
async def test_a_job_that_shares_a_call_is_not_stopped_by_the_others_limit(as_step):
    asked, answer = [], asyncio.Event()

    async def amount(team):
        asked.append(team)
        await answer.wait()
        return {"poor": 0, "rich": 1}[team]

    @recipe()
    async def one(ctx, text):
        return await said(ctx, "shared")

    provider, policy = Provider(), limited(SpendLimit(amount, per="metadata.team"))
    async with make_runtime(provider, one, policy=policy) as runtime:
        specs = [request(*((one, team) if as_step else ()), metadata={"team": team}) for team in ("poor", "rich")]
        poor = asyncio.create_task(runtime.submit_job(specs[0]))
        await until(lambda: asked)
        rich = asyncio.create_task(runtime.submit_job(specs[1]))
        await asyncio.sleep(0.05)
        answer.set()
        assert codes([await poor, await rich]) == [STOP, None]
    assert len(provider.calls) == 1


async def test_steps_inherit_metadata_and_cannot_leave_their_groups(open_store):
    @recipe("meta_inner")
    async def inner(ctx, text):
        own = {"team": "other", "part": "b"}
        return [await said(ctx, "a"), (await ctx.submit_job(request(text="b", metadata=own))).metadata]

    @recipe()
    async def outer(ctx, text):
        return await ctx.step(inner, {})

    async with make_runtime(Provider(), inner, outer, store=open_store(), policy=limited()) as runtime:
        job = await runtime.submit_job(request(outer, session_id="ada", metadata={"team": "red"}))
        assert (job.metadata, job.output) == ({"team": "red"}, ["a!1", {"team": "red", "part": "b"}])
        report = await runtime.spend_report(["session", "metadata.team", "metadata.part", "model", "pattern"])
        assert [list(row.group.values()) for row in report] == [
            ["ada", "red", part, "acme:one", say.id] for part in (None, "b")
        ]
        again = await runtime.submit_job(request(outer, session_id="ada", metadata={"team": "blue"}))
        assert again == job
        assert (await runtime.list_jobs(metadata={"team": "red"})).jobs == [job]
        assert (await runtime.list_jobs(metadata={"team": "blue"})).jobs == []


async def test_a_report_covers_a_span_and_a_session(open_store):
    async with make_runtime(Provider(), store=open_store(), policy=limited()) as runtime:
        for session in ("ada", "bob"):
            await runtime.submit_job(request(session_id=session))
        soon = datetime.now(UTC) + timedelta(seconds=1)
        assert [row.calls for row in await runtime.spend_report(since=date(2020, 1, 1), until=soon)] == [2]
        assert [row.group for row in await runtime.spend_report("session", session_id="bob")] == [{"session": "bob"}]
        assert await runtime.spend_report(since=soon) == []
        for wrong in ({"group_by": ["metadata.a'b"]}, {"since": datetime.now()}, {"since": soon, "until": date.min}):
            with pytest.raises(InputError):
                await runtime.spend_report(**wrong)


@pytest.mark.parametrize(
    "metadata", [{"a": 1}, {"a": ""}, {"a": "x" * 513}, {"a": "\0"}, {"a b": "x"}, {str(n): "x" for n in range(17)}]
)
def test_metadata_is_bounded(metadata):
    with pytest.raises(ValueError, match="metadata"):
        JobSpec(pattern_id="p", metadata=metadata)


@pytest.mark.parametrize("wrong", [{"amount": -1}, {"amount": math.nan}, {"per": "user"}, {"period": "week"}])
def test_a_wrong_limit_is_refused(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        SpendLimit(**{"amount": 1} | wrong)
