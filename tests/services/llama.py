"""A real `llama-server` with a tiny model. Assert the shape of its replies, never their sense.

Import the `llama_server` fixture into a `conftest.py`. By its name `scripts/test-services` knows to install the server.
The model calls a tool reliably only if the history holds one earlier call.
"""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

LLAMA_KEY = "llama-test-key-0123456789"


@pytest.fixture(scope="session")
def llama_server(tmp_path_factory):
    """The server's base URL. It takes `LLAMA_KEY` and any model id."""
    from tests.services.smollm import smollm_gguf  # numpy and the hub's client are slow to import

    program = shutil.which("llama-server")
    assert program, "llama-server is not on PATH. Run these tests with scripts/test-services."
    model, template = smollm_gguf(), Path(__file__).with_name("chatml_tools.jinja")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "--model", model, "--host", "127.0.0.1", "--port", str(port), "--api-key", LLAMA_KEY]
    command += ["--jinja", "--chat-template-file", template, "--threads", "1", "--ctx-size", "4096", "--parallel", "1"]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | {"OMP_NUM_THREADS": "1"}) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")[-3000:]
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _is_ready(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False
