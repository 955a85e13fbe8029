"""What a host can bring to an agent: its own ledger of handles, its wording, and a hook."""

from collections import defaultdict

import pytest

from orchestral_core import Deliverable, InputError
from tests.adapters.mocks.media import PNG
from tests.runtime.agents.helpers import Harness, draw, edit, finish, task


class Ledger:
    """Calls its pictures `pic-1`, `pic-2` and so on."""

    def __init__(self):
        self.contexts = defaultdict(dict)

    def enter(self, context_id, asset_id):
        known = self.contexts[context_id]
        return known.setdefault(asset_id, f"pic-{len(known) + 1}")

    def build_seed_announcement(self, context_id, *, passed_in, **_):
        return " ".join(f"You have {self.enter(context_id, ref.asset_id)}." for ref in passed_in)

    async def record_output(self, context_id, *, output, **_):
        assets = [asset | {"handle": self.enter(context_id, asset["assetId"])} for asset in output["assets"]]
        return output | {"assets": assets}

    def recorded_asset_ids(self, context_id):
        return list(self.contexts[context_id])

    def handles_for(self, context_id, asset_ids):
        return [self.contexts[context_id][id] for id in asset_ids]

    def resolve_handles(self, context_id, handles):
        ids = {handle: id for id, handle in self.contexts[context_id].items()}
        return [Deliverable(asset_id=ids[handle], modality="image", handle=handle) for handle in handles]

    def resolve_for_dispatch(self, context_id, input, needs):
        refs = []
        for slot, handle in input.get("references", {}).items():
            if handle not in self.contexts[context_id].values():
                error = LookupError(f"Try {self.recorded_asset_ids(context_id)[0]}.")
                error.error = {"code": "HANDLE_NOT_FOUND"}
                raise error
            (found,) = self.resolve_handles(context_id, [handle])
            refs.append({"slot": slot, "assetId": found.asset_id, "modality": "image", "handle": handle})
        return refs


async def test_a_hosts_ledger_mints_and_resolves_every_handle_of_a_run():
    ledger = Ledger()
    script = [edit("pic-1"), edit("image_1"), edit("pic-2"), finish("image_1"), finish("pic-3")]
    harness = Harness(script, asset_bridge=ledger)
    photo = await harness.runtime.media.put(PNG)
    job = await harness.run(assets={"source": photo})

    assert harness.codes == [None, "ASSET_RESOLUTION_FAILED", None, "UNRESOLVED_DELIVERABLE"]
    given, first, second = ledger.recorded_asset_ids(job.id)
    assert [call.assets[0].asset_id for call in harness.fakes.calls] == [given, first]
    assert [asset["assetId"] for asset in job.output["assets"]] == [second]
    assert "You have pic-1." in harness.shown and "Try pic-1." in harness.shown and "sha256-" not in harness.shown
    assert await harness.runtime.assets.list_context(job.id) == []


async def test_a_ledger_that_fails_stops_the_job_and_a_resume_pays_nothing_again():
    class Flaky(Ledger):
        is_away = True

        async def record_output(self, context_id, **fields):
            if self.is_away:
                raise ConnectionError("away")
            return await super().record_output(context_id, **fields)

    harness = Harness([draw(), finish("pic-1")], asset_bridge=(ledger := Flaky()))
    failed = await harness.run()
    ledger.is_away = False
    resumed = await harness.runtime.resume_job(failed.id)
    assert (failed.status, resumed.status, harness.paid) == ("error", "done", ["text-to-image"])


def test_half_a_bridge_and_an_unknown_wording_are_refused():
    with pytest.raises(InputError, match="also needs build_seed_announcement, handles_for"):
        Harness(asset_bridge=type("Half", (), {"record_output": print})())
    with pytest.raises(InputError, match="slot_default_note"):
        Harness(catalog_options={"slotNote": ""})


async def test_the_catalogs_tools_take_the_hosts_wording():
    harness = Harness(
        [finish()], catalog_options={"query_syntax_hint": "Ask nicely.", "slot_default_note": "Name all."}
    )
    await harness.run()
    told = {tool["name"]: tool["description"] for tool in harness.chat.calls[0].input["tools"]}
    assert told["find_pattern"].endswith("Ask nicely.") and "Name all." in told["dispatch_pattern"]


async def test_the_creation_hook_is_told_of_a_repeated_agent_job():
    heard = []
    runtime = Harness([finish()], on_job_created=lambda id, spec: heard.append(id)).runtime
    job = await runtime.wait_job((await runtime.submit_agent_async(task())).id)
    await runtime.submit_agent_async(task())
    await runtime.submit_job(task())
    assert heard.count(job.id) == 2
