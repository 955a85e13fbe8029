from benchmarks import kills


async def test_random_kills_lose_no_job_and_hide_no_payment():
    figures = await kills.run(kills=12, seed=3)
    assert (figures["faults"], figures["kills"]) == ([], 12)
    assert figures["queued_steps"] > 0
    assert figures["uncertain_in_ledger"] > 0, "no kill cut off a call, so nothing was shown"
