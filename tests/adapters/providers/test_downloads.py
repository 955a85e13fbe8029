"""The download guard. Every server is one of ours on loopback, and every name goes to an injected resolver."""

import gzip
import select
import socket
import ssl
import threading
from ipaddress import IPv4Address

import httpx
import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestral_adapters.http import _pool, _transport
from orchestral_adapters.http._addresses import is_public_address
from orchestral_core.memory import InMemoryMediaStore
from tests.adapters.mocks.blocking import FileServer, OpenAIMock
from tests.adapters.mocks.media import LARGE_PNG, PNG, b64
from tests.adapters.mocks.server import KEY, Reply, route
from tests.adapters.providers.vendors import VENDORS, made, run_one, runtime_of

PRIVATE = "::1"
"""Where 127.0.0.1 plays a public address, this one stays private."""


class Cdn(FileServer):
    @route("PUT", "/bucket", "put", public=True)
    def put(self, request):
        return Reply()


@pytest.fixture
def name():
    return "fal"


@pytest.fixture
def cdn():
    with Cdn() as server:
        yield server


@pytest.fixture
def loopback_is_public(monkeypatch):
    monkeypatch.setattr(_transport, "is_public_address", lambda address: address == "127.0.0.1")


@pytest.fixture
def lookups():
    return []


@pytest.fixture
def resolver(lookups):
    known = {"cdn.test": ["127.0.0.1"], "eu.cdn.test": ["127.0.0.1"], "notcdn.test": ["127.0.0.1"], "none.test": []}
    known |= {"inside.test": [PRIVATE], "mixed.test": ["127.0.0.1", PRIVATE]}

    async def resolve(host):
        lookups.append(host)
        if host not in known:
            raise socket.gaierror("no such name")
        return known[host]

    return resolve


@pytest.fixture
def fetch(vendor, mock, resolver):
    async def fetch(url, policy=None, **options):
        mock.output = {"images": [{"url": url}]}
        return await run_one(vendor.model(mock.url, **{"resolver": resolver} | options), {"prompt": "a fox"}, policy)

    return fetch


def at(host, server, scheme="http"):
    return f"{scheme}://{host}:{server.port}/files/out.png"


def redirect(url):
    return Reply(b"", 302, {"Location": url})


@pytest.mark.parametrize("host", ["127.0.0.1", "cdn.test", "[::ffff:127.0.0.1]", "me:secret@127.0.0.1"])
@pytest.mark.parametrize("is_redirected", [False, True])
async def test_a_private_address_is_refused_unless_it_is_the_provider(mock, cdn, fetch, host, is_redirected):
    if is_redirected:
        mock.next("download", redirect(at(host, cdn)))
    job, _ = await fetch(mock.link("out.png") if is_redirected else at(host, cdn))
    assert "is a private address" in job.error.message
    assert (cdn.requests, len(mock.seen("order"))) == ([], 1)


@pytest.mark.parametrize("host", ["inside.test", "mixed.test"])
async def test_each_hop_and_each_address_is_checked(cdn, fetch, loopback_is_public, host):
    cdn.next("download", redirect(at(host, cdn)))
    job, _ = await fetch(at("cdn.test", cdn))
    assert ("is a private address" in job.error.message, len(cdn.requests)) == (True, 1)


async def test_a_stranger_gets_no_key_header_cookie_or_password(mock, cdn, fetch, loopback_is_public, lookups):
    mock.next("download", redirect(at("me:secret@cdn.test", cdn)))
    own = {"headers": {"x-team": "tea"}, "cookies": {"visit": "1"}}
    async with httpx.AsyncClient(**own, follow_redirects=True) as client:
        _, images = await fetch(mock.link("out.png"), client=client, headers={"x-api-key": "another-secret"})
    (request,) = cdn.requests
    assert (images, request.headers["host"]) == ([PNG], f"cdn.test:{cdn.port}")
    assert set(request.headers) == {"host", "accept-encoding", "connection", "user-agent"}
    assert lookups == ["cdn.test"]  # the system knows no such name, so the connection went to this answer


@pytest.mark.parametrize("host", ["cdn.test", "inside.test"])
async def test_an_upload_link_is_guarded_too(vendor, mock, cdn, resolver, loopback_is_public, host):
    mock.next("upload", Reply({"upload_url": f"http://{host}:{cdn.port}/bucket", "file_url": "https://cdn.test/in"}))
    model = vendor.model(mock.url, "image-to-image", resolver=resolver)
    job, _ = await run_one(model, {"prompt": "bluer"}, source=[LARGE_PNG])
    expected = ("done", [LARGE_PNG], 1) if host == "cdn.test" else ("error", [], 0)
    assert (job.status, [request.body for request in cdn.requests], len(mock.seen("order"))) == expected
    assert KEY not in repr([request.headers for request in cdn.requests])


@pytest.mark.parametrize(("host", "is_allowed"), [("cdn.test", True), ("EU.cdn.test", True), ("notcdn.test", False)])
async def test_allowed_domains_hold_on_every_hop(cdn, fetch, loopback_is_public, lookups, host, is_allowed):
    cdn.next("download", redirect(at(host, cdn)))
    job, images = await fetch(at("cdn.test", cdn), {"allowed_domains": ["CDN.test"]})
    assert images == ([PNG] if is_allowed else [])
    assert is_allowed or ("allowed_domains" in job.error.message and lookups == ["cdn.test"])


@pytest.mark.parametrize(
    ("limit", "said"),
    [({"allowed_domains": ["cdn.test"]}, "allowed_domains"), ({"max_download_bytes": 10}, "max_download_bytes")],
)
async def test_a_download_that_policy_stops_is_fetched_once_policy_allows(vendor, mock, limit, said):
    async with runtime_of(vendor.model(mock.url), policy=limit) as strict:
        job = await strict.submit_job(vendor.spec)
    assert said in job.error.message
    async with runtime_of(vendor.model(mock.url), store=strict.store) as runtime:
        assert await made(runtime, await runtime.resume_job(job.id)) == [PNG]
    assert len(mock.seen("order")) == 1


def endless():
    yield PNG
    while True:
        yield bytes(2**16)


@pytest.mark.parametrize(
    "reply", [Reply(endless), Reply(gzip.compress(PNG + bytes(2**21)), headers={"Content-Encoding": "gzip"})]
)
async def test_the_cap_counts_what_arrives_not_what_is_declared(mock, fetch, reply):
    mock.always("download", reply)
    job, _ = await fetch(mock.link("out.png"), {"max_download_bytes": 2**20})
    assert ("max_download_bytes" in job.error.message, len(mock.seen("download"))) == (True, 1)


async def test_the_media_stores_own_limit_keeps_the_checkpoint(vendor, mock):
    async with runtime_of(vendor.model(mock.url), media=InMemoryMediaStore(max_bytes=10)) as runtime:
        job = await runtime.submit_job(vendor.spec)
        assert (await runtime.spend(job.id)).entries[0].checkpoint["id"] == "job-1"
    assert "max_bytes" in job.error.message


@pytest.mark.parametrize(("location", "said"), [("/files/out.png", "redirects"), ("file:///out.png", "not an http")])
async def test_a_redirect_that_leads_nowhere_ends(mock, fetch, location, said):
    mock.always("download", redirect(location))
    job, _ = await fetch(mock.link("out.png"))
    assert said in job.error.message


@pytest.mark.parametrize("host", ["unknown.test", "none.test"])
async def test_a_name_that_does_not_resolve_is_tried_again(cdn, fetch, lookups, host):
    job, _ = await fetch(at(host, cdn))
    assert (job.error.code, len(lookups) > 1) == ("PROVIDER_TRANSIENT", True)


async def test_a_data_url_needs_no_request(mock, fetch):
    assert (await fetch(f"data:image/png;base64,{b64(PNG)}"))[1] == [PNG]
    assert mock.seen("download") == []


async def test_a_compatible_servers_links_are_checkpointed():
    vendor = VENDORS["openai"]
    with OpenAIMock() as mock:
        mock.next("order", Reply({"data": [{"url": mock.link("out.png")}]}))
        mock.always("download", Reply(b"", 503))
        async with runtime_of(vendor.model(mock.url)) as runtime:
            job = await runtime.submit_job(vendor.spec)
            mock.always("download", None)
            assert (job.status, await made(runtime, await runtime.resume_job(job.id))) == ("error", [PNG])
    assert len(mock.seen("order")) == 1


@pytest.fixture
def secure():
    """A server with a certificate for cdn.test alone, and a context that trusts it."""
    authority = trustme.CA()
    serving, trusting = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("cdn.test").configure_cert(serving)
    authority.configure_trust(trusting)
    with Cdn(tls=serving) as server:
        yield server, trusting


async def test_the_certificate_is_checked_against_the_name(secure, fetch, loopback_is_public):
    server, trusting = secure
    async with httpx.AsyncClient(verify=trusting) as client:
        assert (await fetch(at("cdn.test", server, "https"), client=client))[1] == [PNG]
        job, _ = await fetch(at("notcdn.test", server, "https"), client=client)
    assert ("CERTIFICATE_VERIFY_FAILED" in job.error.message, len(server.requests)) == (True, 1)


async def test_a_connection_is_reused_only_for_the_name_that_was_checked(
    secure, vendor, mock, resolver, loopback_is_public, lasting_connections, monkeypatch
):
    server, trusting = secure
    monkeypatch.setattr(_pool, "_certificates", lambda: trusting)
    server.always("download", Reply(LARGE_PNG))  # of many TLS records
    results = []
    async with runtime_of(vendor.model(mock.url, resolver=resolver)) as runtime:
        for host in ("cdn.test", "cdn.test", "notcdn.test"):
            mock.output = {"images": [{"url": at(host, server, "https")}]}
            job = await runtime.submit_job(vendor.spec.model_copy(update={"fresh": True}))
            results.append(await made(runtime, job))
    assert results == [[LARGE_PNG], [LARGE_PNG], []] and "CERTIFICATE_VERIFY_FAILED" in job.error.message
    assert len({request.connection for request in server.requests}) == 1


async def test_a_download_works_through_a_proxy(secure, fetch, loopback_is_public):
    server, trusting = secure
    asked = []

    def tunnel(listener):
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", server.port)) as far:
            asked.append(near.recv(4096).split()[1].decode())
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([near, far], [], [])[0][0]).recv(2**16):
                (far if source is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = threading.Thread(target=tunnel, args=[listener], daemon=True)
        proxy.start()
        through = httpx.AsyncHTTPTransport(proxy=f"http://127.0.0.1:{listener.getsockname()[1]}", verify=trusting)
        async with httpx.AsyncClient(mounts={"https://": through}) as client:
            _, images = await fetch(at("cdn.test", server, "https"), client=client)
        proxy.join()
    assert (images, asked) == ([PNG], [f"cdn.test:{server.port}"])


@pytest.mark.parametrize(
    "address",
    [
        "0.0.0.0",
        "10.1.2.3",
        "100.64.0.1",
        "169.254.1.1",
        "172.16.0.1",
        "192.168.1.1",
        "224.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "::10.1.2.3",
        "fd00::1",
        "fe80::1",
        "fec0::1",
        "ff0e::1",
        "2001:db8::1",
    ],
)
def test_these_addresses_are_private(address):
    assert not is_public_address(address)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.ip_addresses(v=4))
def test_an_ipv4_address_is_judged_alike_in_any_wrapping(address: IPv4Address):
    digits = address.packed.hex()
    wrappings = [f"::ffff:{address}", f"64:ff9b::{address}", f"2002:{digits[:4]}:{digits[4:]}::1"]
    assert {is_public_address(wrapped) for wrapped in wrappings} == {is_public_address(str(address))}


def test_addresses_outside_the_special_ranges_are_public():
    assert is_public_address("11.22.33.44")
    assert is_public_address("2600::1")


def no_such_name(host):
    raise socket.gaierror("no such name")


HIDDEN = {"vpn": lambda host: ["198.18.0.7"], "proxy": no_such_name}


@pytest.mark.parametrize("network", HIDDEN)
@pytest.mark.parametrize(
    ("url", "allowed", "arrives"),
    [
        ("https://v3.fal.media/out.png", None, True),
        ("https://cdn.test/out.png", ["cdn.test"], True),
        ("https://cdn.test/out.png", None, False),
        ("http://v3.fal.media/out.png", None, False),
        ("https://198.18.0.7/out.png", ["198.18.0.7"], False),
    ],
)
async def test_a_host_whose_address_is_hidden_must_be_known_by_name(fetch, network, url, allowed, arrives):
    asked = []

    def outside(request):
        asked.append((request.headers["host"], request.extensions["sni_hostname"]))
        return httpx.Response(200, content=PNG)

    everything_else = {"all://": httpx.MockTransport(outside), "all://127.0.0.1": httpx.AsyncHTTPTransport()}
    async with httpx.AsyncClient(mounts=everything_else) as client:
        job, images = await fetch(url, {"allowed_domains": allowed}, client=client, resolver=HIDDEN[network])
    assert (images, asked) == (([PNG], [(httpx.URL(url).host,) * 2]) if arrives else ([], []))
    assert arrives or "198.18.0.7" in url or network in job.error.message.lower()


async def test_a_transfer_that_ends_early_is_repeated_and_a_file_that_does_is_no_result(mock, fetch):
    mock.next("download", Reply(lambda: [PNG[:-20]]))
    assert (await fetch(mock.link("out.png")))[1] == [PNG]
    mock.next("download", Reply(PNG[:-20]))
    assert (await fetch(mock.link("out.png")))[0].error.code == "PROVIDER_RESULT_CUT"
