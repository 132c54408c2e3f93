"""Follows the tutorial with the installed wheel. `LAKE_VENV` is a fresh virtual environment that has nothing else."""

import json
import os
import re
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import lancedb

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_a_new_user_gets_from_a_folder_to_a_first_sweep_with_no_rust_and_no_other_package(tmp_path):
    table = None
    for age in range(60):
        row = [{"id": age, "created_at": datetime.now(UTC) - timedelta(days=age, hours=1)}]
        table.add(row) if table is not None else (
            table := lancedb.connect(tmp_path / "data/lancedb").create_table("events", row)
        )
    section = TUTORIAL.read_text().partition("lake status")[0]
    (tmp_path / "lake.toml").write_text(re.search(r"```toml\n(.*?)```", section, re.S)[1])
    commands = re.findall(r"^(?:\$ )?(lake (?:estimate|apply|sweep) (?!.*--dry-run)[^#\n]*)", section, re.M)
    assert [command.split()[1] for command in commands] == ["estimate", "apply", "sweep"]

    def run(command):
        variables = {"PATH": f"{os.environ['LAKE_VENV']}/bin", "HOME": str(tmp_path)}
        done = subprocess.run(command, shell=True, env=variables, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    start = time.perf_counter()
    outputs = [run(f"{command} --yes") for command in commands]
    print(f"The three commands took {time.perf_counter() - start:.1f} s.")
    assert "expires 30 rows" in outputs[0] and "expired 30 rows" in outputs[2]
    assert lancedb.connect(tmp_path / "data/lancedb").open_table("events").count_rows() == 30

    assert run('python -c \'import lance_lake; print(lance_lake.status()["datasets"][0]["rows"])\'') == "30\n"
    installed = {one["name"] for one in json.loads(run("pip list --format json --disable-pip-version-check"))}
    assert installed - {"pip", "setuptools"} == {"lance-lake"}
