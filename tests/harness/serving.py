"""A running `lake serve`, for the service tests and the benchmark."""

import json
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.cookiejar import CookieJar
from typing import Any

ARGUMENTS = ["serve", "--listen", "127.0.0.1:0"]


class Server:
    def __init__(self, process: "subprocess.Popen[str]", token: str) -> None:
        if process.stdout is None:
            raise ValueError("its standard output must be a pipe")
        document = ""
        while not document.endswith("}\n") and (line := process.stdout.readline()):
            document += line
        self.report = json.loads(document)
        self.process, self.token, self.url = process, token, self.report["url"]
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(CookieJar())
        )

    def fetch(self, path: str, method: str = "GET", body: bytes | None = None) -> tuple[int, str]:
        request = urllib.request.Request(
            self.url + path, body, {"Authorization": f"Bearer {self.token}"}, method=method
        )
        try:
            with self.opener.open(request, timeout=60) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def api(self, path: str, method: str = "GET", body: object = None, status: int = 200) -> Any:
        code, text = self.fetch(f"/api/v1/{path}", method, None if body is None else json.dumps(body).encode())
        if code != status:
            raise RuntimeError(f"{method} {path} answered {code}: {text}")
        return json.loads(text)

    def sign_in(self) -> None:
        self.fetch("/sign-in", "POST", f"token={self.token}".encode())


@contextmanager
def serving(process: "subprocess.Popen[str]", token: str) -> Iterator[Server]:
    """`process` was started with ARGUMENTS and `--json`. It must end cleanly on SIGTERM."""
    try:
        yield Server(process, token)
    finally:
        process.terminate()
        try:
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    if process.returncode != 0:
        raise RuntimeError(f"the server exited with {process.returncode}: {errors}")
