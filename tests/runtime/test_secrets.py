import logging
import traceback

import pytest

from orchestral_core import JobFailed, Policy, ProviderError, console_diagnostics_logger
from orchestral_core.routing import create_default_capability_router
from orchestral_runtime import InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.helpers import QUICK_RETRY, Provider, make_runtime, recipe, request, said, say

KEY, PASSWORD = "sk-live-0123456789", 'pa"ss/word+1'


async def test_no_secret_is_stored_logged_or_shown(tmp_path, caplog):
    given_back = []

    async def careless(ctx):
        ctx.progress(0.5, f"using {KEY}")
        await ctx.save_checkpoint({"url": f"https://queue.test/1?key={KEY}"})
        raise ProviderError(f"401 for {KEY}", kind="unusable", details={"sent": {"password": PASSWORD}})

    async def echoes(ctx):
        given_back.append((ctx.checkpoint["url"], ctx.provider_options))
        return {"text": f"your key is {KEY}"}

    def subscriber(event):
        raise RuntimeError(PASSWORD)

    @recipe()
    async def leaky(ctx, text):
        await ctx.compute("token", lambda: {"token": PASSWORD})
        await ctx.ask_user.form(f"Is {KEY} yours?", [])
        return await said(ctx, text, provider_options=ctx.provider_options)

    options = {
        "policy": Policy(secrets=[PASSWORD], retry=QUICK_RETRY),
        "logger": console_diagnostics_logger,
        "on_job_created": lambda job_id, spec: runtime.subscribe(job_id, subscriber),
        "ask_user": lambda request: {"values": {"typed": PASSWORD}},
    }
    provider = Provider(script={f"my {KEY}": [careless, echoes]}, secrets=[KEY])
    with caplog.at_level(logging.DEBUG, "orchestral"):
        async with make_runtime(provider, leaky, store=SqliteJobStore(tmp_path / "jobs.db"), **options) as runtime:
            with pytest.raises(JobFailed) as failed:
                await runtime.run(leaky, {"text": f"my {KEY}"}, provider_options={"auth": PASSWORD})
            doubts = await runtime.uncertain_calls()
            job = await runtime.resume_job(failed.value.job.id)
            events = [event for id in (job.id, failed.value.job.id) async for event in runtime.events(id)]

    assert job.output == "your key is [redacted]"
    assert given_back == [(f"https://queue.test/1?key={KEY}", {"auth": PASSWORD})]
    assert "RuntimeError: [redacted]" in caplog.text
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("jobs.db*") if path.is_file()).decode("latin-1")
    for text in (stored, caplog.text, repr(events), repr(doubts), "".join(traceback.format_exception(failed.value))):
        assert KEY not in text
        assert "ss/word" not in text


async def test_the_keys_of_a_routers_models_are_known_from_the_first_job():
    provider = Provider(secrets=[KEY])
    runtime = InlineRuntime(router=create_default_capability_router(lambda _: [provider.model]), patterns=[say])
    assert (await runtime.submit_job(request(text=KEY))).input == {"text": "[redacted]"}


async def test_a_secret_in_an_id_is_not_stored(tmp_path):
    secret = "sk-very-secret-1234"

    @recipe()
    async def named(ctx, text):
        return await said(ctx, "a", step_id=f"step {secret}")

    store, policy = SqliteJobStore(tmp_path / "jobs.db"), Policy(secrets=[secret])
    async with make_runtime(Provider(), named, store=store, policy=policy) as runtime:
        await runtime.submit_job(request(named))
    assert (tmp_path / "jobs.db").read_bytes().count(secret.encode()) == 0
