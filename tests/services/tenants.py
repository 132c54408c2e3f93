"""A table of several tenants, whose ids tell their ages as in `tables`."""

import pyarrow as pa
from tables import PER_DAY, rows

PLANS = ["free", "paid", "trial", None]


def plan(row_id):
    return PLANS[row_id % 4]


def tenant(row_id):
    return f"t{row_id % 10}"


def is_error(row_id):
    return row_id % 25 == 0


def age(row_id):
    return row_id // PER_DAY


def events(row_ids):
    table = rows(row_ids)
    for name, value in [("plan", plan), ("tenant", tenant), ("level", lambda i: "error" if is_error(i) else "info")]:
        table = table.append_column(name, pa.array(map(value, row_ids), pa.string()))
    return table


def add_rule(lake, name, where, days, scope="prod/t", **options):
    return lake("rule", "add", scope, name, "--where", where, "--keep", f"{days}d", "--yes", **options)


def add_hold(lake, where, scope="prod/t"):
    return lake("hold", "add", scope, "--where", where, "--reason", "a lawsuit")["id"]


def by_reason(counts):
    """`rows_expired_by` or `rows_by_rule`, by each rule's name or else the kind."""
    return {one.get("name", one["kind"]): one["rows"] for one in counts}
