"""A host tool's HTTP client. Every server is one of ours on loopback, and every name goes to an injected resolver."""

import gzip

import httpx
import pytest

from orchestral_adapters.fake import tool_call
from orchestral_adapters.http import _transport, tool_client
from orchestral_core import Policy, ToolContext, tool
from orchestral_core.memory import InMemoryMediaStore
from tests.adapters.mocks.server import MockServer, Reply, route
from tests.runtime.agents.helpers import Harness, agent, finish


class Site(MockServer):
    @route("GET", "/page", "page", public=True)
    def page(self, request):
        return Reply(gzip.compress(b"tea " * 1000), headers={"Content-Encoding": "gzip"})

    @route("GET", "/go", "go", public=True)
    def go(self, request):
        return Reply(status=302, headers={"Location": request.query["to"]})

    @route("POST", "/echo", "echo", public=True)
    def echo(self, request):
        return Reply(request.body)


@pytest.fixture
def site():
    with Site() as server:
        server.at = lambda host, path="/page": server.origin.replace("127.0.0.1", host) + path
        yield server


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(_transport, "is_public_address", lambda address: address == "127.0.0.1")

    def open_client(**policy):
        ctx = ToolContext(media=InMemoryMediaStore(), session_id=None, key="", policy=Policy(**policy))
        return tool_client(ctx, resolver=lambda host: ["::1" if host == "inside.test" else "127.0.0.1"])

    return open_client


async def test_it_is_an_ordinary_client_whose_keys_stay_with_their_origin(site, client):
    async with client(allowed_domains=["shop.test"]) as http:
        assert (await http.post(site.at("shop.test", "/echo"), json={"a": 1})).json() == {"a": 1}
        for host in ("shop.test", "eu.shop.test"):
            reply = await http.get(site.at("shop.test", "/go"), params={"to": site.at(host)}, headers={"X-Key": "k"})
            assert (reply.text, reply.url.host) == ("tea " * 1000, host)
    assert [request.headers.get("x-key") for request in site.requests[1:]] == ["k", "k", "k", None]


@pytest.mark.parametrize(
    ("policy", "host", "cause"),
    [({"allowed_domains": ["shop.test"]}, "notshop.test", "allowed_domains"), ({}, "inside.test", "private")],
)
async def test_a_forbidden_host_is_refused_directly_and_after_a_redirect(site, client, policy, host, cause):
    async with client(**policy) as http:
        for url in (site.at(host), site.at("shop.test", f"/go?to={site.at(host)}")):
            with pytest.raises(httpx.RequestError, match=cause):
                await http.get(url)
    assert [request.path for request in site.requests] == ["/go"]


async def test_the_size_limit_holds_after_decompression(site, client):
    async with client(max_download_bytes=1000) as http:
        with pytest.raises(httpx.RequestError, match="max_download_bytes"):
            await http.get(site.at("shop.test"))


@pytest.mark.parametrize(("domains", "cause"), [(None, "private address"), (["shop.test"], "allowed_domains")])
async def test_a_tool_has_its_runtimes_policy_and_reaches_no_private_address(site, domains, cause):
    @tool(external=True)
    async def fetch(url: str, ctx: ToolContext) -> str:
        async with tool_client(ctx) as http:
            return (await http.get(url)).text

    script = [tool_call("fetch", url=site.at("127.0.0.1")), finish()]
    harness = Harness(script, agent(tools=[fetch]), policy=Policy(allowed_domains=domains))
    await harness.run()
    assert cause in harness.results[0]["message"] and site.requests == []
