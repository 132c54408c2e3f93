"""Real servers on loopback, for the service tests and the benchmark."""

import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
from azure.storage.blob import ContainerClient

# Dummy keys, and nothing that would send a client to look for others.
AWS = {
    "AWS_ACCESS_KEY_ID": "lake-test-key",
    "AWS_SECRET_ACCESS_KEY": "lake-test-secret",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ALLOW_HTTP": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1,localhost",
    "no_proxy": "127.0.0.1,localhost",
}


def use_only_loopback() -> None:
    """Replaces this process's AWS settings. Until a server is started, the endpoints are ports that nothing serves."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "PG"))]:
        del os.environ[name]
    nowhere = f"http://127.0.0.1:{free_port()}"
    os.environ.update(AWS, AWS_ENDPOINT=nowhere, DYNAMODB_ENDPOINT=nowhere)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def client(service: str, endpoint: str) -> Any:
    return boto3.client(service, endpoint_url=endpoint)


def fresh_name() -> str:
    return f"t{uuid.uuid4().hex[:12]}"


@contextmanager
def _serving(command: list[str], is_up: Callable[[], object], **options: Any) -> Iterator[None]:
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as server:
        try:
            deadline = time.monotonic() + 120
            while True:
                try:
                    is_up()
                    break
                except (OSError, subprocess.CalledProcessError) as error:
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(f"{command[0]} did not start: {log.read().decode()}") from error
                    time.sleep(0.1)
            yield
        finally:
            server.send_signal(signal.SIGINT)
            try:
                server.wait(30)
            except subprocess.TimeoutExpired:
                server.kill()


@contextmanager
def minio(kms_key: str | None = None, keys: tuple[str, str] | None = None) -> Iterator[str]:
    """Its endpoint, which is also put in AWS_ENDPOINT unless it has `keys` of its own.

    It can encrypt objects with a dummy key named `kms_key`.
    """
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "MINIO_ROOT_USER": AWS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": AWS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_SCANNER_SPEED": "slowest",
    }
    if keys:
        settings["MINIO_ROOT_USER"], settings["MINIO_ROOT_PASSWORD"] = keys
    if kms_key:
        settings["MINIO_KMS_SECRET_KEY"] = f"{kms_key}:{'A' * 43}="
    with tempfile.TemporaryDirectory(prefix="lake-minio-") as data:
        command = ["minio", "server", "--quiet", "--address", address, "--certs-dir", f"{data}/certs", f"{data}/disk"]
        health = f"http://{address}/minio/health/cluster"
        with _serving(command, lambda: urllib.request.urlopen(health).close(), env=os.environ | settings):
            if not keys:
                os.environ["AWS_ENDPOINT"] = f"http://{address}"
            yield f"http://{address}"


def new_bucket(endpoint: str) -> str:
    client("s3", endpoint).create_bucket(Bucket=(name := fresh_name()))
    return name


@contextmanager
def azurite() -> Iterator[None]:
    """Azure's Blob Storage with a dummy account, which is put in the AZURE_* variables."""
    port, account, key = free_port(), "laketest", base64.b64encode(b"lake-test-secret").decode()
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent", "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck"]
    env = os.environ | {"AZURITE_ACCOUNTS": f"{account}:{key}"}
    with _serving(command, lambda: socket.create_connection(("127.0.0.1", port)).close(), env=env):
        os.environ.update(AZURE_STORAGE_ACCOUNT_NAME=account, AZURE_STORAGE_ACCOUNT_KEY=key, AZURE_ALLOW_HTTP="true")
        os.environ["AZURE_STORAGE_ENDPOINT"] = f"http://127.0.0.1:{port}/{account}"
        yield


def container(name: str) -> ContainerClient:
    """A client for a container in Azurite."""
    account, key, endpoint = (os.environ[f"AZURE_STORAGE_{end}"] for end in ["ACCOUNT_NAME", "ACCOUNT_KEY", "ENDPOINT"])
    return ContainerClient(endpoint, name, {"account_name": account, "account_key": key})


@contextmanager
def moto(service: str = "dynamodb") -> Iterator[str]:
    """The endpoint of the service. DynamoDB's is also put in DYNAMODB_ENDPOINT."""
    port = free_port()
    # One request at a time: moto's conditional writes are not atomic between threads.
    serve = (
        "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL);"  # A background job inherits it ignored.
        "from moto.server import create_backend_app as app; from werkzeug.serving import run_simple;"
        f"run_simple('127.0.0.1', {port}, app('{service}'), threaded=False)"
    )
    with _serving([sys.executable, "-c", serve], lambda: socket.create_connection(("127.0.0.1", port)).close()):
        if service == "dynamodb":
            os.environ["DYNAMODB_ENDPOINT"] = f"http://127.0.0.1:{port}"
        yield f"http://127.0.0.1:{port}"


def new_commit_table(endpoint: str) -> str:
    keys = [("base_uri", "HASH", "S"), ("version", "RANGE", "N")]
    client("dynamodb", endpoint).create_table(
        TableName=(name := fresh_name()),
        KeySchema=[{"AttributeName": key, "KeyType": role} for key, role, _ in keys],
        AttributeDefinitions=[{"AttributeName": key, "AttributeType": kind} for key, _, kind in keys],
        BillingMode="PAY_PER_REQUEST",
    )
    return name


class Postgres:
    """A server that takes only TLS connections, with a password."""

    PASSWORD = "lake-test-password"

    def __init__(self, directory: Path) -> None:
        self.port = free_port()
        self.directory = directory
        self.authority = directory / "ca.crt"

    def url(self, database: str) -> str:
        tls = f"sslmode=verify-full&sslrootcert={self.authority}"
        return f"postgres://lake:{self.PASSWORD}@localhost:{self.port}/{database}?{tls}"

    def sql(self, url: str, statement: str) -> list[str]:
        command = ["psql", "--no-psqlrc", "--tuples-only", "--no-align", url, "--command", statement]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    def new_database(self) -> str:
        self.sql(self.url("postgres"), f"CREATE DATABASE {(name := fresh_name())}")
        return self.url(name)


@contextmanager
def postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(prefix="lake-postgres-") as name:
        server = Postgres(Path(name))
        options: dict[str, Any] = {"cwd": name}
        if os.geteuid() == 0:
            shutil.chown(name, "nobody")
            options["user"] = "nobody"
        (server.directory / "password").write_text(Postgres.PASSWORD)
        certificate = "openssl req -x509 -nodes -days 2 -newkey rsa:2048"
        for command in [
            f"{certificate} -subj /CN=authority -keyout ca.key -out ca.crt",
            f"{certificate} -subj /CN=localhost -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key"
            " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
            "initdb --no-sync --username lake --pwfile password --encoding UTF8 --no-locale data",
        ]:
            subprocess.run(command.split(), capture_output=True, check=True, **options)
        (server.directory / "data/pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        settings = [f"port={server.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", "ssl=on"]
        settings += [f"ssl_cert_file={name}/server.crt", f"ssl_key_file={name}/server.key", "max_connections=200"]
        start = ["postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
        with _serving(start, lambda: server.sql(server.url("postgres"), "SELECT 1"), **options):
            yield server


@contextmanager
def pgbouncer(server: Postgres, *settings: str) -> Iterator[str]:
    """The URL of a new database, through a pooler in session mode."""
    database, port = server.new_database().partition("?")[0].rpartition("/")[2], free_port()
    (users := server.directory / f"{database}.users").write_text(f'"lake" "{server.PASSWORD}"\n')
    lines = ["[databases]", f"{database} = host=127.0.0.1 port={server.port}", "[pgbouncer]", "pool_mode = session"]
    lines += ["listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir =", "server_tls_sslmode = require"]
    lines += ["auth_type = scram-sha-256", f"auth_file = {users}", *settings]
    (config := server.directory / f"{database}.ini").write_text("\n".join(lines))
    url = f"postgres://lake:{server.PASSWORD}@127.0.0.1:{port}/{database}"
    with _serving(
        ["pgbouncer", str(config)], lambda: server.sql(url, "SELECT 1"), user="nobody" if os.geteuid() == 0 else None
    ):
        yield url
