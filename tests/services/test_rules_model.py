"""Random rules, holds, nulls and changes of columns, against a row-by-row model and against pylance's own filter."""

import os
from collections import Counter
from datetime import timedelta
from random import Random

import lance
import pyarrow as pa
import pytest
from random_filters import TYPES, literal, random_filter, random_value
from tables import NOW, ids, write
from tenants import add_hold, add_rule, by_reason

TIME = pa.timestamp("us", "UTC")
SEEDS = range(*map(int, os.environ.get("LAKE_SEEDS", "0..6").split("..")))


class World:
    def __init__(self, lake, uri, seed):
        self.lake, self.uri, self.random = lake, uri, Random(seed)
        self.rows, self.rules, self.holds, self.serial = {}, {}, {}, 0
        self.now = NOW - timedelta(days=400)
        self.has_expiries = seed % 2 == 1
        self.append()
        expires = ["--expires-column", "expires_at"] if self.has_expiries else []
        lake("dataset", "register", "prod/t", uri, "--time-column", "ts", *expires, "--yes")

    def time(self, low, high, nulls):
        return None if self.random.random() < nulls else self.now + timedelta(hours=self.random.randrange(low, high))

    def append(self):
        """Some appends are large enough for compaction to split them by lifetime."""
        size, oldest = self.random.choice([(20, 24 * 60), (20, 24 * 60), (600, 12)])
        columns = {"id": pa.int64(), "ts": TIME, "expires_at": TIME} | TYPES
        for _ in range(3):
            new = [
                {"id": self.serial + i, "ts": self.time(-oldest, 0, 0.05), "expires_at": self.time(-200, 900, 0.8)}
                | {column: random_value(self.random, column) for column in TYPES}
                for i in range(size)
            ]
            self.serial += size
            self.rows |= {row["id"]: row for row in new}
            write(self.uri, [pa.Table.from_pylist(new, pa.schema(columns))])

    def update(self):
        column, rest = self.random.choice(["tenant", "level", "paid"]), self.random.randrange(3)
        value = random_value(self.random, column)
        lance.dataset(self.uri).update({column: "NULL" if value is None else literal(value)}, f"id % 3 = {rest}")
        for row in self.rows.values():
            row[column] = value if row["id"] % 3 == rest else row[column]

    def replace_column(self):
        """Another field takes the name, and the fragments keep their ids."""
        dataset = lance.dataset(self.uri)
        dataset.drop_columns(["paid"])
        dataset.add_columns({"paid": "id % 2 = 0"})
        for row in self.rows.values():
            row["paid"] = row["id"] % 2 == 0

    def lose_column(self):
        lance.dataset(self.uri).alter_columns({"path": "tenant", "name": "customer"})
        if any("tenant" in text for text, *_ in [*self.rules.values(), *self.holds.values()]):
            assert "`tenant`" in self.lake.sweep("--now", self.now.isoformat(), code=1)["error"]
            assert ids(self.uri) == sorted(self.rows)
        lance.dataset(self.uri).alter_columns({"path": "customer", "name": "tenant"})

    def add_rule(self):
        name, (text, test) = f"r{self.random.randrange(4)}", random_filter(self.random)
        # No two rules are equally long, so the model needs no rule for ties.
        days = 4 * self.random.randrange(1, 20) + int(name[1])
        add_rule(self.lake, name, text, days, self.scope(name))
        self.rules[name] = (text, test, days)

    def scope(self, name):
        return "prod" if name < "r2" else "prod/t"

    def remove_rule(self):
        for name in list(self.rules)[:1]:
            self.lake("rule", "remove", self.scope(name), name, "--yes")
            del self.rules[name]

    def add_hold(self):
        text, test = random_filter(self.random)
        self.holds[add_hold(self.lake, text)] = (text, test)

    def release_hold(self):
        for number in list(self.holds)[:1]:
            self.lake("hold", "release", "prod/t", "--id", number, "--yes")
            del self.holds[number]

    def reason_if_due(self, row):
        if any(test(row) for _, test in self.holds.values()):
            return None
        if self.has_expiries and row["expires_at"]:
            return "expires_column" if row["expires_at"] < self.now else None
        matching = [(days, name) for name, (_, test, days) in self.rules.items() if test(row)]
        days, reason = max(matching, default=(30, "keep"))
        return reason if row["ts"] and row["ts"] + timedelta(days=days) < self.now else None

    def sweep(self):
        for text, test, *_ in [*self.rules.values(), *self.holds.values()]:
            by_pylance = lance.dataset(self.uri).to_table(columns=["id"], filter=text)["id"].to_pylist()
            assert sorted(by_pylance) == sorted(i for i, row in self.rows.items() if test(row)), text
        self.now += timedelta(days=self.random.randrange(6))
        due = {i: reason for i, row in self.rows.items() if (reason := self.reason_if_due(row))}
        for flags in ["--dry-run"], []:
            report = self.lake.sweep("--now", self.now.isoformat(), *flags)
            assert report["rows_expired"] == len(due)
            if self.rules or self.holds or self.has_expiries:
                assert by_reason(report["rows_expired_by"]) == Counter(due.values())
        self.rows = {i: row for i, row in self.rows.items() if i not in due}
        assert {row["id"]: row for row in lance.dataset(self.uri).to_table().to_pylist()} == self.rows


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sweep_expires_exactly_the_rows_that_the_model_does(lake, uri, seed):
    world = World(lake, uri, seed)
    steps = 3 * [world.append, world.add_rule] + [world.update, world.replace_column, world.lose_column]
    steps += [world.remove_rule, world.add_hold, world.release_hold, world.release_hold]
    world.add_rule()
    for _ in range(7):
        for step in world.random.choices(steps, k=3):
            step()
        world.sweep()
