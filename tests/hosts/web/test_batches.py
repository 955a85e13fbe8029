import asyncio
import csv
import io
import json
import zipfile

import pytest

from orchestral_adapters.fake import fake_model
from orchestral_core import Policy, ProviderError
from orchestral_hosts.batch import run_batch
from orchestral_hosts.web import BatchFolders
from tests.hosts.web.helpers import PNG, app_for, client_for, ok, refusal, runtime_with

SHEET = "SKU,Name\n001,teapot\n002,kettle\n003,mug\n"
DRAW = {"start": {"patternId": "text-to-image", "key": "SKU", "templates": {"prompt": "{Name}"}}}
EDIT = {"start": {"patternId": "image-to-image", "key": "SKU", "templates": {"prompt": "x", "source": "{Photo}"}}}


class Provider:
    def __init__(self):
        self.bill, self.is_open = [], asyncio.Event()
        self.is_open.set()

    async def __call__(self, input, ctx):
        self.bill.append(input.prompt)
        await self.is_open.wait()
        if input.prompt == "lost" and self.bill.count("lost") == 1:
            raise ProviderError("the line broke", kind="uncertain")
        return PNG + f"{input.prompt} {self.bill.count(input.prompt)}".encode()


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture
async def runtime(provider):
    models = [fake_model(name, reply=provider, cost=0.25) for name in ("text-to-image", "image-to-image")]
    async with runtime_with(models=models, policy=Policy(prices={"fake": 0.25})) as runtime:
        yield runtime


@pytest.fixture
def app(runtime, tmp_path):
    folders = BatchFolders(tmp_path / "batches", existing={"ada": [tmp_path / "out"]})
    return app_for(runtime, batches=folders, max_upload_bytes=10_000)


async def uploaded(client, sheet=SHEET, name="products.csv"):
    return "/batches/" + ok(await client.post("/batches", params={"name": name}, content=sheet))["id"]


async def at_rest(client, path):
    async with asyncio.timeout(60):
        while (batch := ok(await client.get(path)))["running"] or any(map(is_at_work, batch["rows"])):
            await asyncio.sleep(0.01)
    return batch


def is_at_work(row):
    return row["status"] == "waiting" and row["jobId"] and not row["questions"]


async def run(client, path, work, **fields):
    quoted = ok(await client.post(f"{path}/quote", json=work))["known"]
    ok(await client.post(f"{path}/run", json={**work, "quoted": quoted, **fields}))
    return (await at_rest(client, path))["rows"]


def seen(*rows):
    return [{"key": row["key"], "jobId": row["jobId"]} for row in rows]


def decide(client, path, rows, decision, note=""):
    return client.post(f"{path}/decisions", json={"rows": seen(*rows), "decision": decision, "note": note})


async def made_elsewhere(runtime, client, tmp_path, pattern="text-to-image", field="prompt"):
    (tmp_path / "sheet.csv").write_text(SHEET)
    await run_batch(runtime, pattern, tmp_path / "sheet.csv", {field: "{Name}"}, key="SKU", output=tmp_path / "out")
    (listed,) = ok(await client.get("/batches"))["batches"]
    return f"/batches/{listed['id']}"


async def test_rejects_are_remade_once_and_the_archive_holds_the_approved_takes(runtime, ada, provider, tmp_path):
    path = await made_elsewhere(runtime, ada, tmp_path)
    teapot, kettle, _ = ok(await ada.get(path))["rows"]
    ok(await decide(ada, path, [teapot], "approved"))
    ok(await decide(ada, path, [kettle], "rejected", '=HYPERLINK("x"), too dark'))
    table = csv.DictReader(io.StringIO((tmp_path / "out/results.csv").read_text("utf-8-sig")))
    assert [(row["decision"], row["note"]) for row in table] == [
        ("approved", ""),
        ("rejected", '\'=HYPERLINK("x"), too dark'),
        ("", ""),
    ]

    remake = {"remake": seen(kettle)}
    price = ok(await ada.post(f"{path}/quote", json=remake))
    assert (price["rows"], price["total"], price["spent"], len(provider.bill)) == (1, 0.25, 0.75, 3)
    assert refusal(await ada.post(f"{path}/run", json={**remake, "quoted": 0.1})) == (409, "BATCH_CHANGED")
    _, remade, _ = await run(ada, path, remake)
    assert refusal(await ada.post(f"{path}/run", json={**remake, "quoted": 0.25})) == (409, "BATCH_CHANGED")
    assert refusal(await decide(ada, path, [kettle], "approved")) == (409, "BATCH_CHANGED")
    assert (provider.bill[3:], remade["decision"]) == (["kettle"], None)

    ok(await decide(ada, path, [remade], "approved"))
    archive = zipfile.ZipFile(io.BytesIO((await ada.get(f"{path}/archive")).content))
    files = {name: archive.read(name) for name in archive.namelist()}
    assert files == {"001.png": PNG + b"teapot 1", "002.png": PNG + b"kettle 2"}

    (tmp_path / "out/files/001.png").unlink()
    assert refusal(await ada.get(f"{path}/archive")) == (404, "ASSET_NOT_FOUND")


async def test_a_reviewer_sees_and_answers_the_picks_of_a_batch_from_another_session(runtime, ada, bob, tmp_path):
    path = await made_elsewhere(runtime, ada, tmp_path, "meta_pick", "topic")
    question = ok(await ada.get(path))["rows"][0]["questions"][0]
    chosen = question["payload"]["options"][1]["value"]
    answer = {"askId": question["id"], "answer": {"chosen": chosen}}
    assert refusal(await bob.get(f"/assets/{chosen}")) == (404, "ASSET_NOT_FOUND")
    assert refusal(await bob.post(f"{await uploaded(bob)}/answers", json=answer)) == (404, "ASK_NOT_FOUND")
    made = ok(await ada.get(f"{path}/question", params={"askId": question["id"]}))["made"]
    assert [(asset["label"], asset["assetId"] == chosen) for asset in made] == [("draft-0", False), ("draft-1", True)]
    draft = (await ada.get(f"/assets/{chosen}")).content

    ok(await ada.post(f"{path}/answers", json=answer))
    assert [row["status"] for row in (await at_rest(ada, path))["rows"]] == ["done", "waiting", "waiting"]
    assert (await ada.get(f"{path}/files/001.png")).content == draft == PNG + b"teapot 1 1"


async def test_an_uploaded_sheet_runs_within_its_budget_and_goes_on_with_a_larger_one(ada, provider):
    path = await uploaded(ada)
    rows = await run(ada, path, DRAW, budget=0.5)
    assert (sorted(row["status"] for row in rows), len(provider.bill)) == (["done", "done", "error"], 2)
    rows = await run(ada, path, {"remake": seen(*(row for row in rows if row["error"]))}, budget=0.75)
    assert ({row["status"] for row in rows}, len(provider.bill)) == ({"done"}, 3)
    assert [batch["name"] for batch in ok(await ada.get("/batches"))["batches"]] == ["products.csv"]


async def test_a_running_batch_refuses_a_second_run_and_can_be_stopped_and_finished(ada, provider):
    path = await uploaded(ada, "SKU,Name\n" + "".join(f"{n},thing {n}\n" for n in range(10)))
    provider.is_open.clear()
    assert ok(await ada.post(f"{path}/run", json={**DRAW, "quoted": 2.5}))["running"]
    assert refusal(await ada.post(f"{path}/run", json={**DRAW, "quoted": 2.5})) == (409, "JOB_STILL_RUNNING")
    assert not ok(await ada.post(f"{path}/stop"))["running"]
    provider.is_open.set()
    left = [row for row in (await at_rest(ada, path))["rows"] if row["status"] == "waiting"]
    assert len(left) >= 2
    rows = await run(ada, path, {"remake": seen(*left)})
    assert ({row["status"] for row in rows}, len(provider.bill)) == ({"done"}, 10)


async def test_a_row_that_may_have_been_billed_is_marked_and_priced_before_its_retry(ada, provider):
    path = await uploaded(ada, "SKU,Name\n1,lost\n")
    (row,) = await run(ada, path, DRAW)
    assert (row["uncertain"], provider.bill) == (True, ["lost"])
    assert ok(await ada.post(f"{path}/quote", json={"remake": seen(row)}))["total"] == 0.25
    (row,) = await run(ada, path, {"remake": seen(row)})
    assert (row["status"], provider.bill) == ("done", ["lost", "lost"])


async def test_a_sheet_can_name_only_media_that_was_uploaded_with_it(ada, provider, tmp_path):
    (tmp_path / "private.png").write_bytes(PNG)
    cells = [tmp_path / "private.png", tmp_path / "absent.png", "../../../../private.png", r"..\..\..\..\private.png"]
    path = await uploaded(ada, "SKU,Photo\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))
    faults = (await ada.post(f"{path}/run", json={**EDIT, "quoted": 9})).json()["details"]["faults"]
    assert [fault["row"] for fault in faults if "is outside the folder" in fault["message"]] == [2, 3, 4, 5]
    assert provider.bill == []

    path = await uploaded(ada, "SKU,Photo\n1,my photo.png\n")
    ok(await ada.post(f"{path}/media", params={"name": "my photo.png"}, content=PNG))
    assert [row["status"] for row in await run(ada, path, EDIT)] == ["done"]


async def test_a_file_name_that_is_a_path_is_refused(ada):
    for target in ("/batches", f"{await uploaded(ada)}/media"):
        for name in ("../x.csv", "/x.csv", "a\\b.csv", "..", "", "c:x.csv", "a\0.csv", "é" * 200):
            assert refusal(await ada.post(target, params={"name": name}, content=SHEET)) == (400, "UPLOAD_INVALID")


async def test_a_refused_sheet_leaves_no_file(ada, tmp_path):
    cases = (
        ("a.csv", "x" * 10_001, "MEDIA_TOO_LARGE"),
        ("a.pdf", SHEET, "SHEET_INVALID"),
        ("a.csv", "", "UPLOAD_INVALID"),
    )
    for name, body, code in cases:
        response = await ada.post("/batches", params={"name": name}, content=body)
        assert (response.json()["code"], str(tmp_path) in response.text) == (code, False)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


async def test_a_sheet_reaches_no_hidden_pattern_and_no_media_of_another_session(ada, bob):
    theirs = ok(await bob.post("/assets", content=PNG))["assetId"]
    path = await uploaded(ada, json.dumps({"id": "1", "topic": theirs}), "rows.jsonl")
    for pattern, code in (("meta_internal", "PATTERN_NOT_REGISTERED"), ("meta_echo", "ASSET_NOT_FOUND")):
        work = {"start": {"patternId": pattern, "key": "id"}, "quoted": 9}
        assert refusal(await ada.post(f"{path}/run", json=work)) == (404, code)


async def test_a_batch_is_closed_to_other_sessions_and_other_sites(runtime, app, ada, bob, tmp_path):
    paths = [await made_elsewhere(runtime, ada, tmp_path), await uploaded(ada)]
    await run(ada, paths[1], DRAW)
    operations = app.openapi()["paths"]
    routes = [(method, path) for path in operations if "{batch_id}" in path for method in operations[path]]
    assert len(routes) == 10
    for path in paths:
        for method, route in routes:
            url = route.replace("/batches/{batch_id}", path).replace("{name}", "001.png")
            assert refusal(await bob.request(method, url)) == (404, "BATCH_NOT_FOUND")
            assert refusal(await client_for(app, None).request(method, url)) == (401, "SESSION_REQUIRED")
            if method == "post":
                assert refusal(await ada.post(url, headers={"sec-fetch-site": "cross-site"})) == (403, "ORIGIN_REFUSED")
        for name in ("..%5Cresults.csv", "%2E%2E", ".batch.db"):
            assert refusal(await ada.get(f"{path}/files/{name}")) == (404, "ASSET_NOT_FOUND")
    assert ok(await bob.get("/batches"))["batches"] == []
    assert "sandbox" in (await ada.get(f"{paths[0]}/files/001.png")).headers["content-security-policy"]


async def test_a_server_without_a_root_takes_no_sheet(runtime):
    client = client_for(app_for(runtime, batches=BatchFolders()), "ada")
    assert ok(await client.get("/batches")) == {"batches": [], "canStart": False}
    assert refusal(await client.post("/batches?name=a.csv", content=SHEET)) == (400, "UPLOAD_INVALID")


@pytest.mark.parametrize("name", ["cafe\u0301.png", " lead.png"])
async def test_an_upload_is_found_under_the_name_that_it_was_given(ada, name):
    path = await uploaded(ada, f"SKU,Photo\n1,{name}\n")
    ok(await ada.post(f"{path}/media", params={"name": name}, content=PNG))
    assert [row["status"] for row in await run(ada, path, EDIT)] == ["done"]


async def test_fakes_remake_no_real_row_and_the_refusal_names_no_folder(ada, tmp_path):
    async with runtime_with(models=[fake_model("text-to-image", fake=False)]) as real:
        path = await made_elsewhere(real, ada, tmp_path)
    response = await ada.post(f"{path}/quote", json={"remake": seen(*ok(await ada.get(path))["rows"])})
    assert refusal(response) == (422, "BATCH_IS_REAL") and str(tmp_path) not in response.text
