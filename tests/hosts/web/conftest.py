import pytest

from tests.hosts.web.helpers import app_for, client_for, runtime_with


@pytest.fixture
async def runtime():
    async with runtime_with() as runtime:
        yield runtime


@pytest.fixture
def app(runtime):
    return app_for(runtime)


@pytest.fixture
def ada(app):
    return client_for(app, "ada")


@pytest.fixture
def bob(app):
    return client_for(app, "bob")
