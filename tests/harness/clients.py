"""Applications that pin another release of lancedb, each in a virtual environment and a process of its own.

    with Application("0.21.2") as app:
        app.run("table = lancedb.connect(root).create_table('t', [{'id': 1}])", root=str(tmp_path))
        assert app.run("table.count_rows()") == 1

The application's process runs this same file, so it imports only the standard library.
"""

import ast
import fcntl
import json
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

# What each release of lancedb is installed with. 0.21.2 needs its four for Tantivy's index. pylance 15 has the same
# Lance as lancedb 0.42.1, so the two share an environment.
RELEASES = {
    "0.21.2": ["pylance==0.25.2", "pyarrow==19.0.1", "tantivy", "pandas"],
    "0.25.3": [],
    "0.30.0": [],
    "0.37.1": [],
    "0.42.1": ["pylance==15.0.0"],
}
# In place of a release: the newest lancedb, with the stores of two frameworks.
FRAMEWORKS = "frameworks"
FRAMEWORK_PACKAGES = [
    "lancedb==0.42.1",
    "pylance==15.0.0",
    "pandas",
    "langchain-community==0.4.2",
    "llama-index-vector-stores-lancedb==0.6.0",
]
ANSWER_SECONDS = 300


class ApplicationError(Exception):
    """A snippet raised an exception or panicked, or its process died."""


def python(release: str) -> Path:
    """The interpreter that has this release of lancedb. The first call installs it."""
    packages = FRAMEWORK_PACKAGES if release == FRAMEWORKS else [f"lancedb=={release}", *RELEASES[release]]
    return _environment(release, packages)


def old_pylance() -> Path:
    """The interpreter that has pylance 0.7.5, which opens a table through `_latest.manifest`."""
    return _environment("pylance-0.7.5", ["pylance==0.7.5", "pyarrow==14.0.2", "numpy<2", "pandas<2.2"])


def _environment(name: str, packages: list[str]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lake-clients"
    cache.mkdir(parents=True, exist_ok=True)
    home = cache / name
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # `ready` is written last, so an installation that was interrupted starts again.
        if not (home / "ready").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            subprocess.run([home / "bin" / "python", "-m", "pip", "install", "--quiet", *packages], check=True)
            (home / "ready").touch()
    return home / "bin" / "python"


class Application:
    """One long-lived process, because importing lancedb takes seconds. It inherits the environment's variables."""

    def __init__(self, release: str) -> None:
        self._log = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            [python(release), "-P", "-W", "ignore", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "RUST_BACKTRACE": "0", "AWS_EC2_METADATA_DISABLED": "true"},
            text=True,
        )

    def run(self, code: str, **variables: object) -> Any:
        """Runs `code`, and returns the value of its last statement if that is an expression.

        `lancedb`, `np`, `pa` and `variables` are defined, and names last from one call to the next. The variables and
        the value travel as JSON, and what JSON cannot hold, such as a path, as text.
        """
        assert self._process.stdin and self._process.stdout
        print(json.dumps([code, variables], default=str), file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], ANSWER_SECONDS)[0]:
            self._process.kill()
            raise ApplicationError(f"no answer in {ANSWER_SECONDS} seconds to: {code}")
        line = self._process.stdout.readline()
        if not line:
            status = self._process.wait()
            self._log.seek(0)
            raise ApplicationError(f"exited with {status}: {self._log.read()[-2000:].decode(errors='replace')}")
        value, error = json.loads(line)
        if error is not None:
            raise ApplicationError(error)
        return value

    def close(self) -> None:
        # Some releases hang or abort in the interpreter's shutdown, and every write has finished by now.
        with self._log, self._process:
            self._process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _evaluate(code: str, names: dict[str, Any]) -> object:
    module = ast.parse(code)
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        module.body.pop()
    exec(compile(module, "<snippet>", "exec"), names)
    return eval(compile(ast.Expression(last.value), "<snippet>", "eval"), names) if isinstance(last, ast.Expr) else None


def _serve() -> None:
    # Lance prints from Rust too, so the answers get a descriptor of their own and all other output goes to the log.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    names: dict[str, Any] = {}
    _evaluate("import lancedb, numpy as np, pyarrow as pa", names)
    for line in sys.stdin:
        code, variables = json.loads(line)
        names.update(variables)
        try:
            answer = json.dumps([_evaluate(code, names), None], default=str)
        except BaseException as error:  # A panic in Rust is no `Exception`.
            answer = json.dumps([None, f"{type(error).__name__}: {error}"])
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    _serve()
