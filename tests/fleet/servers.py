"""Real servers on loopback, started from the programs on PATH."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, closing, suppress

import boto3
import psycopg
from botocore.config import Config


def program(name):
    found = shutil.which(name)
    assert found, f"{name} is not on PATH. Run these tests with scripts/test-services."
    return found


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Server:
    """A child process that keeps its port and its files from one start to the next."""

    stop_signal = signal.SIGKILL

    def __init__(self, folder):
        self.folder = folder
        self.process = None
        self.run_as = {}

    def start(self):
        if self.process is not None:
            return
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=output, stderr=output, **self.run_as
            )
        deadline = time.monotonic() + 120
        while True:
            try:
                self.ping()
                return
            except Exception as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    raise AssertionError(f"the server did not start:\n{log.read_text()[-3000:]}") from error
            time.sleep(0.1)

    def stop(self, how=None):
        if self.process is not None:
            process, self.process = self.process, None
            process.send_signal(how or self.stop_signal)
            process.wait(60)

    def restart(self):
        self.stop()
        self.start()


class Postgres(Server):
    stop_signal = signal.SIGINT  # a fast shutdown
    password = "kept-out-of-errors"

    def __init__(self, folder):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        (folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses root
            self.run_as = {"user": "nobody", "extra_groups": []}
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
        options = shlex.split("-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync")
        subprocess.run([program("initdb"), *options], cwd=folder, check=True, stdout=subprocess.DEVNULL, **self.run_as)

    def command(self):
        return [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]

    def ping(self):
        self.execute("SELECT 1")

    def crash(self):
        """Stop with no checkpoint, so that the next start recovers from the log."""
        self.stop(signal.SIGQUIT)

    def conninfo(self, database="postgres", port=None):
        return f"postgresql://postgres:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def execute(self, query, conninfo=None):
        with psycopg.connect(conninfo or self.conninfo(), autocommit=True) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """The conninfo of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.conninfo(name)


class SeaweedFS(Server):
    def __init__(self, folder):
        super().__init__(folder)
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.options = {
            "endpoint_url": f"http://127.0.0.1:{self.ports['s3.port']}",
            "region_name": "us-east-1",
            "aws_access_key_id": "tester",
            "aws_secret_access_key": "kept-out-of-errors",
        }
        """Keyword arguments for `S3MediaStore` and `boto3.client`."""
        secret = self.options["aws_secret_access_key"]
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": secret}], "actions": actions}
            for name, actions in (("tester", ["Admin", "Read", "Write", "List"]), ("reader", ["Read", "List"]))
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))

    def command(self):
        options = shlex.split("""server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=s3.json
            -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=2000 -volume.minFreeSpace=0
            -s3.port.iceberg=0 -filer.localSocket=filer.sock -s3.localSocket=s3.sock""")
        return [program("weed"), *options, *(f"-{name}={port}" for name, port in self.ports.items())]

    def client(self):
        config = Config(retries={"max_attempts": 0}, request_checksum_calculation="when_required")
        return closing(boto3.Session().client("s3", config=config, **self.options))

    def ping(self):
        with self.client() as client:
            with suppress(client.exceptions.BucketAlreadyExists, client.exceptions.BucketAlreadyOwnedByYou):
                client.create_bucket(Bucket="ping")
            client.put_object(Bucket="ping", Key="ping", Body=b"ping")

    def new_bucket(self):
        name = f"test-{uuid.uuid4().hex}"
        with self.client() as client:
            client.create_bucket(Bucket=name)
        return name


class Temporal(Server):
    def __init__(self, folder):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self.address = f"127.0.0.1:{self.port}"

    def command(self):
        options = f"server start-dev --headless --ip 127.0.0.1 --port {self.port} --db-filename temporal.db"
        pragmas = ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=OFF"]  # no test cuts the power
        return [program("temporal"), *options.split(), *pragmas]

    def ping(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        command = [program("temporal"), "operator", "namespace", "describe", "-n", "default", "--address", self.address]
        subprocess.run(command, check=True, capture_output=True, timeout=30)


class PgBouncer(Server):
    def __init__(self, folder, postgres, mode):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self._postgres, self.run_as = postgres, postgres.run_as
        (folder / "users").write_text(f'"postgres" "{postgres.password}"\n')
        (folder / "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {self.port}\nunix_socket_dir =\nauth_type = trust\nauth_file = users\n{mode}\n"
        )
        folder.chmod(0o755)

    def command(self):
        return [program("pgbouncer"), "pooler.ini"]

    def ping(self):
        self._postgres.execute("SELECT 1", self._postgres.conninfo(port=self.port))
