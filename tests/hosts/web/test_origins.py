"""Requests that a browser sends for a page of another site."""

import pytest

from orchestral_core import InputError
from tests.hosts.web.helpers import PNG, app_for, client_for, draw, first_option, ok, refusal, settled

FOREIGN = [
    {"sec-fetch-site": "cross-site", "origin": "https://other.test"},
    {"sec-fetch-site": "same-site", "origin": "http://blog.localhost"},
    {"sec-fetch-site": "cross-site"},
    {"sec-fetch-site": "cross-site", "origin": "https://localhost"},
    {"origin": "http://localhost:9000"},
    {"origin": "http://localhost.other.test"},
    {"origin": "null"},
]


@pytest.mark.parametrize("headers", FOREIGN)
async def test_another_site_changes_nothing(runtime, ada, headers):
    job = await settled(runtime, ada, {"patternId": "meta_pick"})
    bodies = {
        "/jobs": {"json": draw()},
        f"/jobs/{job.id}/answers": {"json": first_option(job)},
        f"/jobs/{job.id}/cancel": {},
        f"/jobs/{job.id}/resume": {},
        "/assets": {"content": PNG},
    }
    for path, body in bodies.items():
        assert refusal(await ada.post(path, headers=headers, **body)) == (403, "ORIGIN_REFUSED")
    assert ((await runtime.list_jobs()).jobs[0].id, await runtime.poll_job(job.id)) == (job.id, job)
    ok(await ada.get(f"/jobs/{job.id}", headers=headers))  # the browser lets that site read it only under CORS


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://localhost"},
        {"sec-fetch-site": "same-origin", "origin": "https://in-front-of-a-proxy.test"},
        {"sec-fetch-site": "none"},
        {"sec-fetch-site": "cross-site", "origin": "https://app.test"},
    ],
)
async def test_the_apps_own_pages_and_the_named_origins_are_served(runtime, headers):
    ada = client_for(app_for(runtime, origins=["https://App.test:443/"]), "ada")
    ok(await ada.post("/jobs", json=draw(), headers=headers))


@pytest.mark.parametrize("origins", ["https://app.test", ["app.test"], ["*"], ["null"], ["https://app.test/jobs"]])
async def test_what_is_not_an_origin_is_refused(runtime, origins):
    with pytest.raises(InputError, match="ROUTER_OPTIONS_INVALID"):
        app_for(runtime, origins=origins)
