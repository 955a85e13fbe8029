"""The Compose file is validated here, and never run."""

import json
import os
import subprocess

from tests.fleet.cluster import REPOSITORY
from tests.fleet.servers import program


def config(**variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "-f", "deploy/compose.yaml", "config"]
    return subprocess.run([*command, "--format=json"], cwd=REPOSITORY, env=variables, capture_output=True, text=True)


def test_it_is_valid_and_publishes_only_on_loopback(tmp_path):
    result = config(POSTGRES_PASSWORD="one", S3_SECRET="two", APP_DIR=str(tmp_path), HOME=str(tmp_path))
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"]
    assert services["worker"]["command"] == ["orchestral", "worker", "--app", "studio:runtime"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_it_has_no_default_password(tmp_path):
    result = config(S3_SECRET="two", APP_DIR=str(tmp_path), HOME=str(tmp_path))
    assert result.returncode != 0
    assert "Set POSTGRES_PASSWORD" in result.stderr
