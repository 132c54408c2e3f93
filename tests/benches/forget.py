"""One person's request over many tables, beside a loop of pylance's `delete`."""

import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import pyarrow as pa
from contenders import Lake, timed
from data import append, check_same_rows, night, rows
from workloads import Figures

TABLES, ROWS, PERSON = 1000, 1000, "person-7"


def write_tables(root: Path) -> list[Path]:
    """Each table has 100 users of its own. In every hundredth table, one of them is the person."""
    tables = [root / f"t{number}.lance" for number in range(TABLES)]
    for number, table in enumerate(tables):
        users = [PERSON if number % 100 == row % 100 == 0 else f"user-{number}-{row % 100}" for row in range(ROWS)]
        append(table, rows(0, ROWS, ROWS).append_column("user_id", pa.array(users)))
    return tables


def stock_loop(tables: list[Path]) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda table: lance.dataset(table).delete(f"user_id = '{PERSON}'"), tables))


def changed(tables: list[Path]) -> int:
    return sum(lance.dataset(table).version > 1 for table in tables)


def forget(binary: Path, scratch: Path) -> Figures:
    """The medians of three turns. `sweep_seconds` is the sweep that then finishes the request."""

    def turn(directory: Path) -> tuple[float, float, float, int, int]:
        ours = write_tables(directory / "lake")
        shutil.copytree(directory / "lake", directory / "stock")
        theirs = [directory / "stock" / table.name for table in ours]
        lake = Lake(binary, directory / "lake", 30)
        lake.sweep(night(1))
        seconds = timed(lake.run, "forget", "bench", "--column", "user_id", "--value", PERSON, "--yes")
        stock_seconds = timed(stock_loop, theirs)
        sweep_seconds = timed(lake.sweep, night(1))
        (request,) = lake.run("erasures")["erasures"]
        if (request["state"], request["rows_deleted"]) != ("done", 100):
            raise RuntimeError(f"the request is {request['state']}, with {request['rows_deleted']} rows")
        for pair in list(zip(ours, theirs, strict=True))[::50]:
            check_same_rows(*pair)
        figures = seconds, stock_seconds, sweep_seconds, changed(ours), changed(theirs)
        shutil.rmtree(directory)
        return figures

    turns = zip(*(turn(scratch / str(number)) for number in range(3)), strict=True)
    ours, theirs, sweep, *commits = map(statistics.median, turns)
    return {"seconds": [ours, theirs], "times_faster": theirs / ours, "sweep_seconds": sweep, "tables_changed": commits}
