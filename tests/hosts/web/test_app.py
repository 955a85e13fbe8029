import asyncio
import json
import re
import runpy
import signal
import socket
import sys
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI

from orchestral_core import InputError, JobSpec
from orchestral_hosts.web import create_app, serve
from tests.hosts.web.helpers import client_for, draw, events_of, ok, refusal

ROOT = Path(__file__).parents[3]
SERVER = """
import asyncio
from orchestral_hosts.web import serve
from tests.hosts.web.helpers import runtime_with
asyncio.run(serve(runtime_with(), port=0, on_ready=lambda url: print(url, flush=True)))
"""


async def test_a_host_may_take_one_of_our_models_as_a_body_without_a_warning():
    app = FastAPI()

    @app.post("/")
    async def start(spec: JobSpec) -> str:
        return spec.pattern_id

    assert (await client_for(app, None).post("/", json={"patternId": "x", "input": {}})).json() == "x"


async def test_the_page_loads_only_its_own_files(runtime):
    client = client_for(create_app(runtime), None)
    page = await client.get("/")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    for link in re.findall(r'(?:src|href)="([^"#]+)"', page.text):
        assert (await client.get(f"/{link}")).status_code == 200
    for path in ("/docs", "/static/absent.js", "/static/..%2F_app.py"):
        assert (await client.get(path)).status_code == 404


async def test_other_host_names_and_origins_are_refused(runtime):
    client = client_for(create_app(runtime), None, "http://localhost:8000")
    for host in ("other.test", "localhost.other.test:8000", "localhost:8000@other.test", ""):
        assert refusal(await client.get("/jobs", headers={"host": host})) == (403, "HOST_REFUSED")
    for host in ("127.0.0.1:8000", "[::1]:8000", "[::1]", "LOCALHOST"):
        ok(await client.get("/jobs", headers={"host": host}))
    foreign = [{"origin": origin} for origin in ("http://other.test", "http://localhost:9000", "null")]
    for headers in [*foreign, {"sec-fetch-site": "cross-site"}, {"sec-fetch-site": "same-site"}]:
        assert refusal(await client.post("/jobs", json=draw(), headers=headers)) == (403, "ORIGIN_REFUSED")
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert (await client.get("/", headers=link)).status_code == 200
    assert (
        ok(await client.post("/jobs", json=draw(), headers={"origin": "http://localhost:8000"}))["sessionId"] == "local"
    )


async def test_serve_refuses_a_public_address_and_a_taken_port(runtime):
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(InputError, match="HOST_NOT_LOOPBACK"):
            await serve(runtime, host, 0)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="PORT_UNAVAILABLE"):
        await serve(runtime, "localhost", taken.getsockname()[1])


async def test_serve_stops_quietly_while_a_client_follows_a_parked_job():
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(sys.executable, "-c", SERVER, cwd=ROOT, stdout=pipe, stderr=pipe)
    try:
        url = (await server.stdout.readline()).decode().strip()
        async with httpx.AsyncClient(base_url=url, timeout=120, trust_env=False) as client:
            job = ok(await client.post("/jobs", json={"patternId": "meta_pick"}))
            async with client.stream("GET", f"/jobs/{job['id']}/events") as response:
                async for _, event in events_of(response):
                    if event["type"] == "job:paused":
                        server.terminate()
        assert await server.communicate() == (b"", b"")
        assert server.returncode == -signal.SIGTERM
    finally:
        if server.returncode is None:
            server.kill()
            await server.communicate()


async def test_the_example_app(tmp_path, monkeypatch):
    source = ROOT / "examples/fastapi_app/app.py"
    assert len(source.read_text().splitlines()) < 60
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("API_TOKENS", json.dumps({"ada": "one", "bob": "two"}))
    app = runpy.run_path(str(source))["app"]
    client = client_for(app, None, "http://localhost/api")
    ada, bob, stranger = ({"authorization": f"Bearer {token}"} for token in ("one", "two", "three"))
    async with app.router.lifespan_context(app):
        job = ok(await client.post("/jobs", json=draw(), headers=ada))
        *_, (_, last) = [event async for event in events_of(await client.get(f"/jobs/{job['id']}/events", headers=ada))]
        path = f"/assets/{last['job']['output']['assets'][0]['assetId']}"
        statuses = [(await client.get(path, headers=who)).status_code for who in (ada, bob, stranger, {})]
    assert statuses == [200, 404, 401, 401]
