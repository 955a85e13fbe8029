import json
import runpy

import httpx

from tests.pages import ROOT
from tests.receiver import SECRET, Receiver


async def test_the_example_sells_credits_reports_usage_and_notifies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Receiver() as receiver:
        monkeypatch.setenv("CUSTOMERS", json.dumps({"ada": {"token": "a-token", "credits": 0.08}}))
        monkeypatch.setenv("WEBHOOK_URL", receiver.url)
        monkeypatch.setenv("WEBHOOK_SECRET", SECRET)
        example = runpy.run_path(str(ROOT / "examples" / "paid_service.py"))
        app, runtime = example["app"], example["runtime"]
        options = {"base_url": "http://app", "headers": {"authorization": "Bearer a-token"}}
        async with example["lifespan"](app), httpx.AsyncClient(transport=httpx.ASGITransport(app), **options) as http:
            for prompt in "abcc":
                started = await http.post("/api/jobs", json={"patternId": "text-to-image", "input": {"prompt": prompt}})
                job = await runtime.wait_job(started.json()["id"])
            assert job.error.code == "SPEND_LIMIT_EXCEEDED"
            assert sum(day["total"] for day in (await http.get("/usage")).json()) == 0.08
            assert len((await http.get("/api/jobs?latest=true")).json()["jobs"]) == 3
            assert (await http.get("/usage", headers={"authorization": "Bearer other"})).status_code == 401
    assert [type for type, _ in receiver.news] == ["job.completed"] * 2 + ["job.failed"] * 2
