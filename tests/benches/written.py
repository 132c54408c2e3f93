"""`small` by written age, beside the same nights by the time column."""

import os
from datetime import UTC, datetime
from pathlib import Path

from contenders import Lake, timed
from data import append, appends, check_same_rows, data_files, new_bytes, night
from workloads import Figures

NIGHTS, DAYS, DAILY_ROWS = 60, 30, 20_000


def varint(number: int) -> bytes:
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def backdate(table: Path, known: set[Path], to: datetime) -> None:
    """Gives the manifests that are not `known` that time, since the nights of a benchmark are seconds apart."""
    for manifest in set(table.glob("_versions/*.manifest")) - known:
        content, made = manifest.read_bytes(), int(manifest.stat().st_mtime)
        for second in (made - 1, made, made + 1):
            content = content.replace(b"\x08" + varint(second), b"\x08" + varint(int(to.timestamp())))
        manifest.write_bytes(content)
        os.utime(manifest, (to.timestamp(),) * 2)


def written(binary: Path, scratch: Path) -> Figures:
    ours, theirs = (scratch / side / "t.lance" for side in ("written", "column"))
    lakes = {table: Lake(binary, table.parent, DAYS) for table in (ours, theirs)}
    lakes[ours].age_by_written(ours.parent)
    seconds, ingested, rewritten = {ours: 0.0, theirs: 0.0}, 0, 0
    for day in range(NIGHTS):
        before = data_files(ours)
        for piece in appends(day, DAILY_ROWS):
            for table in (ours, theirs):
                known = set(table.glob("_versions/*.manifest"))
                append(table, piece)
                backdate(table, known, max(piece["ts"].to_pylist()).replace(tzinfo=UTC))
        ingested += new_bytes(before, ours)
        before = data_files(ours)
        for table in (ours, theirs) if day % 2 else (theirs, ours):
            seconds[table] += timed(lakes[table].sweep, night(day + 1))
        rewritten += new_bytes(before, ours)
    check_same_rows(ours, theirs)
    return {
        "written_seconds": seconds[ours],
        "column_seconds": seconds[theirs],
        "times_faster": seconds[theirs] / seconds[ours],
        "rewrites": rewritten / ingested,
    }
