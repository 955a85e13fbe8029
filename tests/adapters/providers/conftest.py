import os

import httpx
import pytest

from orchestral_adapters.http import _pool
from tests.adapters.providers.vendors import VENDORS


@pytest.fixture(autouse=True)
def no_real_keys_or_proxies(monkeypatch):
    prefixes = ("OPENAI_", "GOOGLE_", "GEMINI_", "FAL_", "REPLICATE_", "ELEVENLABS_")
    for name in list(os.environ):
        if name.startswith(prefixes) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)


@pytest.fixture
def lasting_connections(monkeypatch):
    """No idle connection expires, however slow the machine is."""
    monkeypatch.setattr(_pool, "_KEEP_ALIVE_SECONDS", 600)
    monkeypatch.setattr(_pool, "_LIMITS", httpx.Limits(keepalive_expiry=600))


@pytest.fixture(params=list(VENDORS))
def name(request):
    """Every adapter in turn. A module or a test narrows it by giving `name` its own values."""
    return request.param


@pytest.fixture
def vendor(name):
    return VENDORS[name]


@pytest.fixture
def mock(vendor):
    with vendor.mock() as server:
        yield server
