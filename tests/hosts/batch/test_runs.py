"""What a batch pays for, judged by the calls that its models get."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from orchestral_adapters.fake import HANG, fake_model
from orchestral_core import InputError, ProviderError
from orchestral_hosts.batch import Batch, SheetError

ANIMALS = [("001", "a fox"), ("002", "an owl"), ("003", "a hare")]


def statuses(rows):
    return [row.status for row in rows]


async def test_a_plan_has_the_price_and_changes_nothing(shop):
    shop.write([*ANIMALS, ("004", "a fox")])
    plan = await shop.prepare(budget=5)

    assert (plan.rows, len(plan.pending), plan.total, plan.spent, plan.budget) == (4, 4, 0.75, 0, 5)
    assert not shop.out.exists() and not shop.prompts and not Batch.exists(shop.out)

    progress = []
    rows = await shop.batch.run(plan, on_progress=progress.append)
    assert sum(row.cost for row in rows) == await shop.batch.spent() == progress[-1].spent == 0.75
    assert [each.finished for each in progress] == [1, 2, 3, 4] and progress[-1].seconds_left == 0
    assert list(shop.results()[1].values()) == ["002", "an owl", "done", "0.25", "", "files/002.png", "", ""]
    assert (shop.out / "files/002.png").read_bytes().startswith(b"\x89PNG")


async def test_only_new_and_changed_rows_are_paid_for(shop):
    shop.write(ANIMALS)
    await shop.run()
    owl = (shop.out / "files/002.png").read_bytes()

    shop.write([("004", "a wolf"), ("002", "a barn owl"), ("001", "a fox")])
    assert (await shop.prepare()).pending == ["004", "002"]
    await shop.run()
    assert sorted(shop.prompts[3:]) == ["a barn owl", "a wolf"]
    assert [row["SKU"] for row in shop.results()] == ["004", "002", "001"]
    assert [path.read_bytes() for path in (shop.out / "replaced").iterdir()] == [owl]

    shop.write(ANIMALS)
    (shop.out / "files/001.png").unlink()
    assert statuses(await shop.run()) == ["done"] * 3 and len(shop.prompts) == 5
    assert (shop.out / "files/002.png").read_bytes() == owl and (shop.out / "files/001.png").exists()


async def test_finished_rows_outlive_a_prune_and_a_move(shop):
    shop.write(ANIMALS)
    await shop.run()
    await asyncio.sleep(0.01)
    await shop.runtime.prune(0)
    shop.batch = Batch(shop.runtime, shutil.move(shop.out, shop.folder / "moved"))

    plan = await shop.prepare()
    assert (plan.pending, plan.spent) == ([], 0.75)


async def test_the_budget_is_the_total_of_all_runs(shop):
    shop.write(ANIMALS)
    assert statuses(await shop.run(budget=0.5)).count("done") == 2
    (stopped,) = [row for row in await shop.run() if row.status == "error"]
    assert "budget of $0.5 is used up" in stopped.error and len(shop.prompts) == 2

    assert statuses(await shop.run(budget=0.75)) == ["done"] * 3
    (remade, *_) = await shop.run(redo=["001"])
    assert remade.error_code == "SPEND_LIMIT_EXCEEDED" and len(shop.prompts) == 3
    assert statuses(await shop.run(budget=1)) == ["done"] * 3 and len(shop.prompts) == 4


async def test_a_failed_row_stops_no_other_and_is_tried_again(shop):
    await shop.open(script=[ProviderError("no foxes", kind="refused")])
    shop.write(ANIMALS)
    assert statuses(await shop.run(concurrency=1)) == ["error", "done", "done"]
    assert "no foxes" in shop.results()[0]["error"]
    assert statuses(await shop.run()) == ["done"] * 3 and shop.prompts[3:] == ["a fox"]


async def test_an_uncertain_call_is_repeated_only_on_request_and_within_the_budget(shop):
    await shop.open(script=[TimeoutError(), TimeoutError()])
    shop.write(ANIMALS[:1])
    for _ in range(2):
        (row,) = await shop.run(budget=5)
        assert (row.error_code, row.cost, len(shop.prompts)) == ("CALL_OUTCOME_UNKNOWN", None, 1)

    assert (await shop.prepare()).total == 0 and (await shop.prepare(redo=["001"])).total == 0.25
    plan = await shop.prepare(redo=["001"])
    for _ in range(2):
        (row,) = await shop.batch.run(plan)
        assert (row.error_code, len(shop.prompts)) == ("CALL_OUTCOME_UNKNOWN", 2)
    (row,) = await shop.run(redo=["001"], budget=0.5)
    assert (row.error_code, len(shop.prompts)) == ("SPEND_LIMIT_EXCEEDED", 2)
    (row,) = await shop.run(redo=["001"], budget=0.75)
    assert (row.status, len(shop.prompts)) == ("done", 3)


async def test_a_doubt_outlives_its_job(shop):
    await shop.open(script=[TimeoutError()])
    shop.write(ANIMALS[:1])
    await shop.run()
    await shop.open(state="another")
    assert statuses(await shop.run()) == ["error"] and not shop.prompts
    assert statuses(await shop.run(redo=["001"])) == ["done"]


async def test_a_result_whose_bytes_are_gone_is_made_again_on_request(shop):
    shop.write(ANIMALS[:1])
    await shop.run()
    picture = (shop.out / "files/001.png").read_bytes()
    for path in list(shop.folder.rglob("*")):
        if path.is_file() and path.stat().st_size == len(picture):
            path.unlink()

    assert (await shop.run())[0].error_code == "ASSET_NOT_FOUND" and len(shop.prompts) == 1
    assert statuses(await shop.run(redo=["001"])) == ["done"] and len(shop.prompts) == 2


async def test_a_cancelled_row_stays_cancelled(shop):
    await shop.open(script=[HANG])
    shop.write(ANIMALS[:1])
    running = asyncio.create_task(shop.run())
    while not shop.prompts or not shop.batch.rows()[0].job_id:
        await asyncio.sleep(0.01)
    await shop.runtime.cancel_job(shop.batch.rows()[0].job_id)

    assert statuses(await running) == statuses(await shop.run()) == ["error"] and len(shop.prompts) == 1
    assert statuses(await shop.run(redo="001")) == ["done"]


async def test_a_row_asks_its_questions_once(shop):
    shop.write(ANIMALS[:2])
    fox, owl = await shop.run("meta_gated")
    assert statuses([fox, owl]) == ["waiting"] * 2 and fox.cost == 0.25

    await shop.runtime.answer(fox.questions[0].id, {"confirmed": True})
    assert statuses(await shop.batch.refresh(wait=True)) == ["done", "waiting"]
    assert (await shop.run("meta_gated"))[1].questions == owl.questions

    await shop.runtime.answer(owl.questions[0].id, {"confirmed": True})
    assert statuses(await shop.run("meta_gated")) == ["done"] * 2
    shop.write([("renamed", "a fox"), ANIMALS[1]])
    assert statuses(await shop.run("meta_gated")) == ["done"] * 2 and len(shop.prompts) == 4


async def test_the_budget_holds_for_a_row_that_goes_on_elsewhere(shop):
    shop.write(ANIMALS[:1])
    (row,) = await shop.run("meta_gated", budget=0.25)
    await shop.open()
    await shop.runtime.answer(row.questions[0].id, {"confirmed": True})

    assert (await shop.batch.refresh(wait=True))[0].error_code == "SPEND_LIMIT_EXCEEDED" and not shop.prompts
    (row,) = await shop.run("meta_gated", budget=0.5)
    assert (row.status, row.cost, shop.prompts) == ("done", 0.5, ["a fox"])


async def test_an_answered_row_repeats_an_uncertain_call_only_on_request(shop):
    await shop.open(script=[None, TimeoutError()])
    shop.write(ANIMALS[:1])
    (row,) = await shop.run("meta_gated")
    await shop.runtime.answer(row.questions[0].id, {"confirmed": True})
    for _ in range(2):
        assert (await shop.run("meta_gated"))[0].error_code == "CALL_OUTCOME_UNKNOWN" and len(shop.prompts) == 2
    assert statuses(await shop.run("meta_gated", redo=["001"])) == ["done"] and shop.prompts[2:] == ["a fox"]


async def test_a_pipeline_is_priced_by_its_estimate(shop):
    shop.write(ANIMALS)
    plan = await shop.prepare("meta_gated")
    assert (plan.total, plan.estimate.low, plan.estimate.high) == (None, 0.75, 1.5)


async def test_a_remake_is_one_new_take_and_clears_the_decision(shop):
    shop.write(ANIMALS)
    await shop.run()
    first = (shop.out / "files/001.png").read_bytes()
    shop.batch.decide("001", "rejected", "=too dark")
    shop.batch.decide_all(["002"], "approved")
    with pytest.raises(InputError, match="no row with the key '004'"):
        shop.batch.decide_all(["003", "004"], "approved")
    await shop.run()
    assert [(row["decision"], row["note"]) for row in shop.results()[:2]] == [
        ("rejected", "'=too dark"),
        ("approved", ""),
    ]

    plan = await shop.batch.prepare_remake(["001"])
    assert (plan.pending, plan.total) == (["001"], 0.25)
    await asyncio.gather(shop.batch.run(plan), shop.batch.run(plan))
    await shop.batch.run(plan)
    rows = await shop.run()
    assert [(row.take, row.decision) for row in rows] == [(2, None), (1, "approved"), (1, None)]
    assert len(shop.prompts) == 4 and (shop.out / "files/001.png").read_bytes() != first


async def test_two_first_runs_share_one_budget(shop):
    shop.write(ANIMALS)
    plans = [await shop.prepare(budget=0.5) for _ in range(2)]
    await asyncio.gather(*map(shop.batch.run, plans))
    assert len(shop.prompts) == 2


async def test_a_rehearsal_on_fakes_is_not_taken_for_the_real_run(shop):
    shop.write(ANIMALS)
    await shop.run()
    await shop.open([fake_model("text-to-image", id="acme:draw")], state="real")
    assert statuses(await shop.run()) == ["done"] * 3 and len(shop.prompts) == 3


async def test_any_key_gives_a_file_of_its_own_and_stays_text(shop):
    keys = ["a", "A", "../up", "a/b", "a\\b", "CON", ".", "x" * 300, "x" * 301, "茶", "=1+1", "-5", "a.2", "a\nb", "-x"]
    shop.write([(key, "a fox") for key in keys])
    rows = await shop.run()

    names = [name for row in rows for name in row.files]
    assert len({name.lower() for name in names}) == len(keys)
    assert sorted(names) == sorted(f"files/{path.name}" for path in (shop.out / "files").iterdir())
    assert [row["SKU"] for row in shop.results()] == [f"'{key}" if key in ("=1+1", "-x") else key for key in keys]


async def test_text_and_several_assets_are_saved(shop):
    await shop.open(script=[[b"\x89PNG\r\n\x1a\n" + bytes([number]) * 40 for number in (1, 2)]])
    shop.write([("a", "a fox", "old")], ("SKU", "Prompt", "Status"))
    (row,) = await shop.run(templates={})
    assert row.files == ["files/a.png", "files/a.2.png"]
    assert (shop.results()[0]["Status (2)"], shop.results()[0]["status"]) == ("old", "done")
    assert (await shop.run("text-generation", {"prompt": "{prompt}"}))[0].files == ["files/a.txt"]


async def test_slots_take_paths_from_the_sheet_or_a_folder(shop):
    shop.write(ANIMALS[:2])
    await shop.run()
    photos = shutil.copytree(shop.out / "files", shop.folder / "photos")
    (photos / ".DS_Store").touch()
    shop.batch = Batch(shop.runtime, shop.folder / "edits")
    edit = {"pattern": "image-to-image", "templates": {"prompt": "at night"}, "sheet": "photos", "key": None}
    assert [row.key for row in await shop.run(**edit)] == ["001", "002"]

    shop.write([("001", "photos/001.png"), ("002", "photos\\002.png")])
    templates = {"prompt": "at night", "source": "{Name}"}
    assert (await shop.prepare("image-to-image", templates)).pending == []
    with pytest.raises(SheetError, match="outside the folder"):
        await shop.prepare("image-to-image", templates, root=shop.folder / "uploads")
    shutil.copy(photos / "001.png", photos / "002.png")
    assert (await shop.prepare(**edit)).pending == ["002"]


async def test_every_fault_is_listed_before_anything_is_paid(shop):
    (shop.folder / "notes.txt").write_text("no picture")
    shop.write([("a", "x.png"), ("", "notes.txt"), ("a", ""), ("d", "x.png", "extra")])
    with pytest.raises(SheetError) as raised:
        await shop.prepare("image-to-image", {"prompt": "at night", "source": "{Name}"})

    causes = ["no file x.png", "is empty", "takes image", "that of row 2", "needs a file", "more cells"]
    assert [number for number, _ in raised.value.faults] == [2, 3, 3, 4, 4, 5]
    assert all(cause in message for cause, (_, message) in zip(causes, raised.value.faults, strict=True))


async def test_what_the_runtime_would_refuse_is_a_fault(shop):
    shop.write([("a", "1"), ("b", "many"), ("c", "1.000"), ("d", "02")])
    with pytest.raises(SheetError) as raised:
        await shop.prepare("meta_gated", {"prompt": "a fox", "size": "{Name}"})
    assert [number for number, _ in raised.value.faults] == [3, 4]

    await shop.open([fake_model("text-to-image", id="other:draw")])
    with pytest.raises(SheetError, match=r"rows 2-5: other:draw has no price"):
        await shop.prepare(budget=1)
    with pytest.raises(InputError, match="Did you mean 'prompt'"):
        await shop.prepare(templates={"promt": "{Name}"})


async def test_a_cell_stays_text_in_a_json_template(shop):
    shop.write([("a", 'a "fox", {SKU}')])
    await shop.run(templates={"prompt": "{{a}} {Name}", "providerOptions:": '{"style": {"of": "{Name}"}}'})
    (call,) = shop.models["text-to-image"].calls
    assert call.input["prompt"] == '{a} a "fox", {SKU}'
    assert call.input["providerOptions"] == {"style": {"of": 'a "fox", {SKU}'}}


async def test_files_that_the_batch_did_not_make_are_not_overwritten(shop):
    shop.write(ANIMALS)
    shop.out.mkdir()
    (shop.out / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="belongs to no batch"):
        await shop.prepare()

    (shop.out / "results.csv").unlink()
    await shop.run()
    with pytest.raises(InputError, match="own results"):
        await shop.prepare(sheet="out/results.csv")


async def test_a_retouched_file_outlives_the_loss_of_its_neighbor(shop):
    await shop.open(script=[[b"\x89PNG\r\n\x1a\n" + bytes([number]) * 40 for number in (1, 2)]])
    shop.write(ANIMALS[:1])
    await shop.run()
    first, second = shop.out / "files/001.png", shop.out / "files/001.2.png"
    first.write_bytes(b"retouched")
    second.unlink()
    await shop.run()
    assert first.read_bytes() == b"retouched" and second.exists() and len(shop.prompts) == 1

    second.unlink()
    await shop.prune()
    await shop.run()
    assert [path.read_bytes() for path in (shop.out / "replaced").iterdir()] == [b"retouched"]


@pytest.mark.parametrize("is_pruned", [False, True])
async def test_a_row_takes_its_result_to_a_new_key(shop, is_pruned):
    shop.write(ANIMALS)
    await shop.run()
    await shop.run(redo=["001"])
    shop.batch.decide("001", "approved")
    (shop.out / "files/002.png").write_bytes(b"retouched")
    before = shop.files()
    if is_pruned:
        await shop.prune()

    shop.write([("001", "a wolf"), ("002", "a fox"), ("003", "an owl"), ("4", "a hare")])
    assert (await shop.prepare()).pending == ["001"]
    _, fox, *_ = await shop.run()
    assert (fox.take, fox.decision, fox.cost, shop.prompts[4:]) == (2, "approved", 0.25, ["a wolf"])
    assert [shop.files()[f"{key}.png"] for key in ("002", "003", "4")] == [before[f"{key}.png"] for key, _ in ANIMALS]

    shop.write([("2", "a fox")])
    assert (await shop.run())[0].files == ["files/2.png"] and len(shop.prompts) == 5
    assert shop.files()["2.png"] == shop.files()["002.png"] == before["001.png"]


async def test_a_doubt_follows_its_row_to_a_new_key(shop):
    await shop.open(script=[None, TimeoutError()])
    shop.write(ANIMALS[:1])
    await shop.run()
    await shop.run(redo=["001"])
    shop.write([("1", "a fox")])
    assert (await shop.run())[0].error_code == "CALL_OUTCOME_UNKNOWN" and len(shop.prompts) == 2
    assert statuses(await shop.run(redo=["1"])) == ["done"] and len(shop.prompts) == 3


async def test_a_row_that_reuses_a_key_gets_takes_of_its_own(shop):
    shop.write([("1", "a fox")])
    await shop.run()
    await shop.run(redo=["1"])
    shop.write([("2", "a fox")])
    await shop.run()
    shop.write([("1", "a fox"), ("2", "a fox")])
    await shop.run()
    await shop.run(redo=["1"])
    assert len(shop.prompts) == 3 and shop.files()["1.png"] != shop.files()["2.png"]


async def test_undoing_an_edit_after_a_prune_brings_the_file_back(shop):
    await shop.open(script=[b"\x89PNG\r\n\x1a\n" + bytes(40)] * 2)  # two takes may have the same bytes
    for name in ("a fox", "a red fox", "an owl"):
        shop.write([("001", name)])
        await shop.run()
    await shop.prune()
    for name in ("a fox", "a red fox"):
        shop.write([("001", name)])
        assert (await shop.prepare()).pending == []
        assert statuses(await shop.run()) == ["done"] and shop.files()["001.png"].endswith(bytes(40))
    assert len(shop.prompts) == 3


async def test_undoing_an_edit_restores_a_file_that_was_deleted_from_replaced(shop):
    shop.write(ANIMALS[:1])
    await shop.run()
    before = shop.files()
    shop.write([("001", "an owl")])
    await shop.run()
    shutil.rmtree(shop.out / "replaced")
    shop.write(ANIMALS[:1])
    await shop.run()
    assert shop.files() == before and len(shop.prompts) == 2


async def test_a_real_batch_goes_to_another_store_only_on_request(shop):
    await shop.open_real(script=[None, HANG])
    shop.write(ANIMALS)
    running = asyncio.create_task(shop.run(concurrency=1))
    while len(shop.prompts) < 2 or not shop.batch.rows()[1].job_id:
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    await shop.runtime.cancel_job(shop.batch.rows()[1].job_id)

    await shop.open_real(state="another")
    for prepare in (shop.prepare, lambda: shop.batch.prepare_remake(["002"])):
        with pytest.raises(InputError, match=r"BATCH_STORE_MISMATCH.*--new-store"):
            await prepare()
    assert (await shop.prepare(new_store=True)).total == 0.25
    assert statuses(await shop.run(new_store=True)) == statuses(await shop.run()) == ["done", "error", "done"]
    assert shop.prompts == ["a hare"]
    assert statuses(await shop.run(redo=["002"])) == ["done"] * 3


async def test_fakes_may_go_before_a_real_run_but_not_after_it(shop):
    shop.write(ANIMALS)
    await shop.run()
    fakes, rehearsal = shop.batch, await shop.prepare(redo=["001"])
    await shop.open_real(state="real")
    await shop.run()
    before = shop.files()
    assert len(shop.prompts) == 3

    await shop.open(state="real")
    for attempt in (shop.prepare, lambda: shop.batch.prepare_remake(["001"]), lambda: fakes.run(rehearsal)):
        with pytest.raises(InputError, match="BATCH_IS_REAL"):
            await attempt()
    assert shop.files() == before


def in_the_first_format(folder):
    with closing(sqlite3.connect(folder / ".batch.db")) as database, database:
        database.execute("UPDATE settings SET json = json_remove(json, '$.is_real')")
        database.execute("UPDATE records SET json = json_remove(json, '$[6]', '$[5]', '$[4]')")


async def test_a_folder_in_the_first_format_goes_on(shop):
    shop.write(ANIMALS)
    await shop.run()
    in_the_first_format(shop.out)
    await shop.open_real(state="real")
    await shop.run()
    in_the_first_format(shop.out)
    shop.write([("1", "a fox"), *ANIMALS[1:]])
    assert (await shop.prepare()).pending == [] and len(shop.prompts) == 3

    await shop.open_real(state="another")
    with pytest.raises(InputError, match="BATCH_STORE_MISMATCH"):
        await shop.prepare()
