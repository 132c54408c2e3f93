"""Projects that have installed the Node package from `npm pack`, beside one release of lancedb's Node client."""

import json
import os
import subprocess
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "packages" / "node"
ARROW = "apache-arrow@18.1.0"
CLIENTS = {
    "vectordb@0.4.20": ["@lancedb/vectordb-{platform}@0.4.20", "apache-arrow@14.0.2"],
    "@lancedb/lancedb@0.15.0": [ARROW],
    "@lancedb/lancedb@0.26.2": [ARROW],
    "@lancedb/lancedb@0.40.0": [ARROW],
}
NEWEST = list(CLIENTS)[-1]


def npm(project, *arguments):
    flags = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run(["npm", *arguments, *flags], cwd=project, check=True)


def pack(directory):
    """The platform's package gets a script that runs LAKE_BIN, since a debug build takes minutes to pack."""
    directory.mkdir()
    (directory / "lake").write_text(f'#!/bin/sh\nexec "{os.environ["LAKE_BIN"]}" "$@"\n')
    subprocess.run(["node", PACKAGE / "pack.mjs", directory, directory / "lake"], check=True)
    return sorted(directory.glob("*.tgz"))


class Project:
    def __init__(self, directory, client, tarballs):
        self.directory, self.module = directory, client.rpartition("@")[0]
        (directory / "package.json").write_text("{}")
        platform = {"x86_64": "linux-x64-gnu", "aarch64": "linux-arm64-gnu"}[os.uname().machine]
        # Without its optional dependencies, lancedb lacks 300 MB of models' runtimes, and its own binary.
        native = [] if self.module == "vectordb" else [client.replace("lancedb@", f"lancedb-{platform}@")]
        others = [name.format(platform=platform) for name in CLIENTS[client]]
        npm(directory, "install", "--omit=optional", client, *native, *others, *tarballs)

    def start(self, code, cwd, suffix="mjs"):
        """Runs a module, in which `lake`, `lancedb` and `assert` are defined. It has a catalog of its own in `cwd`."""
        script = self.directory / f"{cwd.name}.{suffix}"
        modules = {"lake": "lance-lake", "lancedb": self.module, "assert": "node:assert/strict"}
        form = {"mjs": 'import * as {} from "{}";', "cjs": 'const {} = require("{}");'}[suffix]
        script.write_text("\n".join([*(form.format(*pair) for pair in modules.items()), code]))
        env = {name: value for name, value in os.environ.items() if not name.startswith("LAKE_")}
        env["LAKE_HOME"] = str(cwd / "home")
        return subprocess.Popen(["node", script], cwd=cwd, env=env, stdout=subprocess.PIPE, text=True)

    def run(self, code, cwd, suffix="mjs"):
        """What the module prints, as JSON."""
        process = self.start(code, cwd, suffix)
        output, _ = process.communicate(timeout=200)
        assert process.returncode == 0, output
        return json.loads(output or "null")
