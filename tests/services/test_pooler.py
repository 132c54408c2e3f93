"""A PostgreSQL catalog behind PgBouncer."""

import json

import servers
from tables import LIVE, ids, rows, write


def test_workers_share_a_pass_behind_a_pooler_that_ignores_the_drivers_parameter(lake, postgres, tmp_path):
    with servers.pgbouncer(postgres) as url:
        assert "ignore_startup_parameters" in lake("env", "list", code=1, LAKE_CATALOG_URL=url)["error"]

    with servers.pgbouncer(postgres, "ignore_startup_parameters = extra_float_digits") as url:
        lake.env["LAKE_CATALOG_URL"] = url
        lake.set_up()
        tables = [str(tmp_path / f"{number}.lance") for number in range(4)]
        for number, table in enumerate(tables):
            write(table, [rows(range(2900, 3100))])
            lake.register(table, str(number))
        workers = [lake.start("sweep") for _ in range(2)]
        reports = [json.loads(worker.communicate(timeout=300)[0]) for worker in workers]
        assert [worker.returncode for worker in workers] == [0, 0]
        assert sum(one["rows_expired"] for report in reports for one in report["datasets"]) == 400
        assert [ids(table) for table in tables] == [LIVE[2900:]] * 4
