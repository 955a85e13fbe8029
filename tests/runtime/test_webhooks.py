import asyncio
import subprocess
import sys

import pytest

from orchestral_core import InputError, ProviderError
from orchestral_runtime import Webhook
from orchestral_runtime.sqlite import SqliteJobStore
from tests.pages import ROOT
from tests.receiver import SECRET, Receiver
from tests.runtime.helpers import Provider, make_runtime, recipe, request, said, until

SENDER = """
import asyncio, sys
from orchestral_runtime import Webhook
from orchestral_runtime.sqlite import SqliteJobStore
from tests.runtime.helpers import Provider, make_runtime, request

async def main(path, url, secret):
    async with make_runtime(Provider(), store=SqliteJobStore(path), webhook=Webhook(url, secret, timeout=2)) as runtime:
        jobs = [await runtime.submit_job(request(text=str(n))) for n in range(50)]
        print(*(job.id for job in jobs), flush=True)
        await asyncio.Event().wait()

asyncio.run(main(*sys.argv[1:]))
"""


@recipe()
async def asking(ctx, text):
    await said(ctx, text)
    return await ctx.ask_user.confirm("Weiter, schön?")


async def each_end_and_question_is_delivered_once(open_store, **options):
    provider = Provider(script={"bad": [ProviderError(kind="refused")]})
    with Receiver() as receiver:
        options |= {"ask_user": "park", "webhook": Webhook(receiver.url, SECRET)}
        runtime, other = (make_runtime(provider, asking, store=open_store(), **options) for _ in range(2))
        async with runtime, other:
            answered = await runtime.submit_job(request(asking, "a", session_id="ada", metadata={"order": "7"}))
            cancelled = await runtime.submit_job(request(asking, "b"))
            failed = await runtime.submit_job(request(text="bad"))
            await other.answer(answered.waiting[0].id, {"confirmed": True})
            await other.cancel_job(cancelled.id)
            await until(lambda: len(receiver.accepted) == 5)
    ends = [("job.completed", answered.id), ("job.cancelled", cancelled.id), ("job.failed", failed.id)]
    assert receiver.news == sorted([*ends, ("job.waiting", answered.id), ("job.waiting", cancelled.id)])
    assert len(receiver.tries) == 5
    data = {(each["type"], each["data"]["id"]): each["data"] for each in receiver.accepted.values()}
    assert data["job.waiting", answered.id]["question"]["id"] == answered.waiting[0].id
    assert (data[ends[0]]["sessionId"], data[ends[0]]["metadata"]) == ("ada", {"order": "7"})
    assert data[ends[2]]["error"]["code"] == "PROVIDER_REFUSED"


async def test_each_end_and_question_is_delivered_once(open_store):
    await each_end_and_question_is_delivered_once(open_store)


async def test_a_script_that_ends_at_once_still_notifies():
    with Receiver() as receiver:
        async with make_runtime(Provider(), webhook=Webhook(receiver.url, SECRET)) as runtime:
            job = await runtime.submit_job(request())
        assert receiver.news == [("job.completed", job.id)]


async def test_a_refused_delivery_is_sent_again_by_the_next_process_even_after_pruning(open_store):
    with Receiver(503) as receiver:
        webhook = Webhook(receiver.url, SECRET)
        async with make_runtime(Provider(), store=open_store(), webhook=webhook) as runtime:
            job = await runtime.submit_job(request())
            await until(lambda: receiver.tries)
            assert (await runtime.prune(0)).jobs == 1
        receiver.status = 200
        async with make_runtime(store=open_store(), webhook=webhook):
            await until(lambda: receiver.accepted)
    assert (receiver.news, len(set(receiver.tries))) == ([("job.completed", job.id)], 1)


@pytest.mark.services
async def test_a_hung_receiver_delays_no_job_and_a_killed_sender_loses_nothing(tmp_path):
    with Receiver(None) as receiver:
        command = [sys.executable, "-c", SENDER, tmp_path / "jobs.db", receiver.url, SECRET]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as sender:
            try:
                ids = (await asyncio.wait_for(asyncio.to_thread(sender.stdout.readline), 60)).split()
                await until(lambda: receiver.tries)
            finally:
                sender.kill()
        receiver.status = 204
        async with make_runtime(store=SqliteJobStore(tmp_path / "jobs.db"), webhook=Webhook(receiver.url, SECRET)):
            await until(lambda: len(receiver.accepted) == 50)
    assert receiver.news == [("job.completed", id) for id in sorted(ids)]


@pytest.mark.parametrize(
    "wrong", [{"url": "example.invalid/hook"}, {"url": None}, {"secret": "whsec_c2hvcnQ="}, {"secret": "my secret!"}]
)
def test_a_wrong_receiver_is_refused_at_once(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        Webhook(**{"url": "https://example.invalid/hook", "secret": SECRET} | wrong)
