import asyncio
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest


class Server:
    """The jobs page in a process of its own, which keeps its port and its state when it is started again."""

    def __init__(self, folder, app):
        self.folder, self.app, self.url = folder, app, "http://127.0.0.1:0/"

    async def start(self):
        command = [sys.executable, "-m", "tests.browser.server", str(self.folder), str(urlsplit(self.url).port)]
        root = Path(__file__).parents[2]
        self._process = await asyncio.create_subprocess_exec(
            *command, *self.app, cwd=root, stdout=asyncio.subprocess.PIPE
        )
        self.url = (await self._process.stdout.readline()).decode().strip()
        assert self.url, "the server did not start"

    async def kill(self):
        if self._process.returncode is None:
            self._process.kill()
        await self._process.communicate()


@pytest.fixture
def app():
    """The name of the server's runtime, and its arguments. With none, it is the default one."""
    return []


@pytest.fixture
async def server(tmp_path, app):
    server = Server(tmp_path, app)
    await server.start()
    yield server
    await server.kill()


@pytest.fixture
async def chromium():
    """The system's build, since Playwright's own may not play H.264."""
    from playwright.async_api import async_playwright, expect

    program = shutil.which("chromium")
    assert program, "chromium is not on PATH. Run scripts/test-services, which installs it."
    expect.set_options(timeout=90_000)
    async with async_playwright() as playwright:
        # It can look up no name, so neither the page nor the browser itself reaches another host.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await playwright.chromium.launch(executable_path=program, args=[offline, "--no-proxy-server"])
        yield browser
        await browser.close()


@pytest.fixture
async def page(server, chromium):
    """The open page. A script error, a breach of its content security policy or a request elsewhere fails the test."""
    page, faults = await chromium.new_page(), []
    page.set_default_timeout(90_000)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith((server.url, "data:")) or faults.append(request.url))
    await page.goto(server.url)
    yield page
    assert faults == []
