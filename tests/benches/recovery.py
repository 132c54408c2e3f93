"""How `verify`, `history` and `repair` grow with the table and with the damage."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
from contenders import PEAK_MEMORY, timed
from workloads import Figures

TURNS = 5


def medians(*contenders: Callable[[], object]) -> list[float]:
    turns = [[timed(contender) for contender in contenders] for _ in range(TURNS)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def lake(binary: Path, *arguments: object) -> None:
    subprocess.run([binary, *map(str, arguments)], check=True, capture_output=True)


def rows(count: int, width: int) -> pa.Table:
    values = pa.array(np.random.default_rng(1).random(count * width, dtype=np.float32))
    return pa.table({"id": np.arange(count), "vector": pa.FixedSizeListArray.from_arrays(values, width)})


def read_ends(directory: Path) -> None:
    for entry in os.scandir(directory):
        with open(entry.path, "rb", buffering=0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
            file.read(4096)


def verify(binary: Path, scratch: Path) -> Figures:
    table = scratch / "t.lance"
    lance.write_dataset(rows(200_000, 64), table, max_rows_per_file=20)
    own, peer = medians(lambda: lake(binary, "verify", table), lambda: read_ends(table / "data"))
    return {"files": len(os.listdir(table / "data")), "seconds": own, "peer_seconds": peer, "ratio": own / peer}


def with_versions(table: Path, count: int) -> None:
    """Real commits for the newest versions, and below them copies of one manifest, which only the listing sees."""
    lance.write_dataset(rows(100, 4), table)
    (first,) = (table / "_versions").glob("*.manifest")
    manifest = first.read_bytes()
    # The version is field 3 of the manifest, and a later value of a field replaces an earlier one.
    start = int.from_bytes(manifest[-16:-8], "little")
    number, digits = count - 60, bytearray()
    while number:
        digits.append(number & 127 | (128 if number > 127 else 0))
        number >>= 7
    message = manifest[start + 4 : -16] + b"\x18" + digits
    renumbered = manifest[:start] + len(message).to_bytes(4, "little") + message + manifest[-16:]
    for version in range(2, count - 59):
        (table / "_versions" / f"{2**64 - 1 - version}.manifest").write_bytes(renumbered)
    (table / "_versions/latest_version_hint.json").unlink()
    dataset = lance.dataset(table)
    for row in range(60):
        dataset.delete(f"id = {row}")


def history(binary: Path, scratch: Path) -> Figures:
    figures: Figures = {}
    for count in (1_000, 100_000):
        with_versions(table := scratch / f"{count}.lance", count)
        page, listing = medians(
            lambda: lake(binary, "history", table),  # noqa: B023
            lambda: lake(binary, "history", table, "--before", 1),  # noqa: B023
        )
        figures[str(count)] = {"seconds": page, "listing_seconds": listing}
    return figures


def repair(binary: Path, scratch: Path) -> Figures:
    figures: Figures = {}
    for groups in (2, 20):
        table = scratch / "t.lance"
        lance.write_dataset(rows(groups * 100_000, 256), table, max_rows_per_file=10_000)
        lance.dataset(table).optimize.compact_files(target_rows_per_fragment=100_000)
        lost = table / "data" / lance.dataset(table).get_fragments()[0].metadata.files[0].path
        size = lost.stat().st_size
        lost.unlink()
        os.sync()
        started = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-S", "-c", PEAK_MEMORY, binary, "repair", table]))
        took = time.perf_counter() - started
        figures[f"{groups} files"] = {"lost_mb": size / 1e6, "seconds": took, "peak_mb": peak / 1e6}
        assert lance.dataset(table).to_table(["id"]).num_rows == groups * 100_000
        shutil.rmtree(table)
    return figures


WORKLOADS = {"verify": verify, "history": history, "repair": repair}
