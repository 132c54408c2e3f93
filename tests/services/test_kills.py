"""`kill -9` at random moments, beside a live pylance writer. LAKE_KILLS says how often."""

import json
import os
import random
import subprocess
import threading
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import lance
from tables import PER_DAY, ids, rows, write
from tiers import set_tier
from watching import fragments, idle, until, watching

KILLS = int(os.environ.get("LAKE_KILLS", 12))
# Long enough for the writer, who opens the table anew for each write, and short enough that cleanup has work.
GRACE = "4s"
COMMANDS = 5 * [("sweep", "--grace", GRACE)] + 2 * [("undo", "prod/t"), ("purge", "prod/t", "--grace", GRACE)]
COMMANDS += [("dataset", "recall", "prod/t")]
WATCHER_KILLS = max(4, KILLS // 4)


def now():
    """It releases the brake, which the writer's old rows may trip."""
    return "--now", datetime.now(UTC).isoformat()


class Writer(threading.Thread):
    """Appends rows of every age, and deletes and updates live ones. It remembers each write that was acknowledged."""

    def __init__(self, uri, pause=0.15):
        super().__init__(daemon=True)
        self.pause = pause
        self.uri, self.random, self.lock, self.stopping = uri, random.Random(1), threading.Lock(), threading.Event()
        self.texts, self.deleted, self.serial, self.failure = {}, set(), 0, None

    def append(self, days):
        self.serial += 1
        table = rows(day * PER_DAY for day in days)
        numbers = [self.serial * 1000 + day for day in days]
        write(self.uri, [table.set_column(0, "id", [numbers])])
        self.texts |= dict(zip(numbers, table["text"].to_pylist(), strict=True))

    def step(self):
        lasting = [number for number in self.texts if number % 1000 < 30]
        chosen, dice = self.random.choice(lasting), self.random.random()
        if dice < 0.6:
            first = self.random.choice([0, 0, 10, 20, 28, 33])
            self.append(range(first, first + 4))
        elif dice < 0.8:
            lance.dataset(self.uri).delete(f"id = {chosen}")
            self.deleted.add(chosen)
            del self.texts[chosen]
        else:
            lance.dataset(self.uri).update({"text": f"'at {self.serial}'"}, f"id = {chosen}")
            self.texts[chosen] = f"at {self.serial}"

    def run(self):
        try:
            while not self.stopping.wait(self.pause):
                with self.lock:
                    self.step()
        except Exception as failure:
            self.failure = failure

    def check(self):
        with self.lock:
            assert self.failure is None
            table = lance.dataset(self.uri).to_table(columns=["id", "text"])
            found = dict(zip(table["id"].to_pylist(), table["text"].to_pylist(), strict=True))
            assert len(found) == len(table), "a row is doubled"
            assert not self.deleted & found.keys(), "a deleted row is back"
            assert found.items() <= self.texts.items(), "a row is changed"
            assert all(number % 1000 >= 30 for number in self.texts.keys() - found.keys()), "a live row is lost"
            assert lance.dataset(self.uri).count_rows("id >= 0") == len(found), "the index disagrees"


def test_no_kill_loses_returns_or_doubles_a_row(lake, uri, tmp_path):
    writer, dice = Writer(uri), random.Random(2)
    writer.append(range(40))
    lance.dataset(uri).create_scalar_index("id", "BTREE")
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    writer.start()

    # A command is killed within the time that it took when it was last left to finish.
    took, kills, work = {}, Counter(), Counter()
    while kills.total() < KILLS:
        command = dice.choice(COMMANDS)
        limit = dice.uniform(0.1, 1) * took[command] if command in took and dice.random() < 0.75 else 300
        began, process = time.monotonic(), lake.start(*command, "--yes", *(now() if command[0] == "sweep" else []))
        try:
            report = json.loads(process.communicate(timeout=limit)[0])
            took[command] = time.monotonic() - began
            assert command[0] != "sweep" or report["errors"] == 0, report
            counts = report["datasets"][0] if command[0] == "sweep" else report
            work.update({key: counts.get(key, 0) for key in ("rows_expired", "rows_restored", "versions_removed")})
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
            kills[" ".join(command[:2])] += process.returncode == -9
        writer.check()
    writer.stopping.set()
    writer.join()

    print(dict(kills), dict(work), f"{lance.dataset(uri).version} versions")
    lake.sweep(*now(), LAKE_LANCE_RETAIN_VERSIONS="1")
    writer.check()
    assert ids(uri) == sorted(number for number in writer.texts if number % 1000 < 30)
    assert lake("verify", "--overdue-after", "0s")["problems"] == []


def test_no_kill_of_a_watcher_loses_returns_or_doubles_a_row(lake, uri):
    writer, dice, log = Writer(uri, pause=0.01), random.Random(3), ""
    writer.append(range(40))
    lance.dataset(uri).create_scalar_index("id", "BTREE")
    writer.start()
    for _ in range(WATCHER_KILLS):
        until(lambda: fragments(uri) > 50 or writer.failure)
        process = lake.start("maintain", uri, "--watch", "--grace", GRACE)
        # Its first visit has work, and starts as soon as it has said that it is watching.
        log += process.stderr.readline()
        time.sleep(dice.choice([dice.uniform(0, 0.3), dice.uniform(0, 3)]))
        process.kill()
        log += process.communicate()[1]
        writer.check()
    writer.stopping.set()
    writer.join()

    print({word: log.count(word) for word in ["watching", "compacted", "indexed", "removed"]})
    assert "failed" not in log
    # The killed watchers may have left files, which for a day look like a write that is still going on.
    idle(uri, hours=25)
    with watching(lake, uri, "--grace", "0s"):
        until(lambda: fragments(uri) < 20 and len(list(Path(uri, "_versions").glob("*.manifest"))) <= 10)
    assert ids(uri) == sorted(writer.texts)
