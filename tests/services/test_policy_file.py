"""`lake plan`, `apply` and `export`."""

import hashlib
import json
import random
import re
import shutil
import tomllib
from pathlib import Path

import jsonschema
import pytest
from conftest import Lake
from tables import appends, ids, rows, write

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = json.loads((DOCS / "lake.schema.json").read_text())
FILE = """[env.prod]
keep = "30d"

[[env.prod.tables]]
path = "db"
time_column = ["created_at", "ts"]

[[env.prod.tables]]
path = "db"
match = "free/*"
keep = "14d"

[[env.prod.tables.rules]]
name = "first"
where = "id = 2000"
keep = "365d"
"""


@pytest.fixture
def lake(tmp_path):
    """An empty catalog. `db/paid` and `db/free/a` have a row of each age from 10 to 39 days."""
    table(tmp_path, "paid")
    table(tmp_path, "free/a", "created_at")
    return Lake(tmp_path / "home")


def table(root, name, column="ts"):
    data = rows(range(1000, 4000, 100))
    write(path := root / "db" / f"{name}.lance", [data.rename_columns(["id", column, "text", "vector"])])
    return path


@pytest.fixture
def save(tmp_path):
    def save(text):
        (file := tmp_path / "lake.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    return save


def changes(report):
    return {(one["target"], one["setting"]): (one["before"], one["after"]) for one in report["changes"]}


def test_a_file_is_planned_applied_once_and_audited_with_its_hash(lake, save, tmp_path):
    file = save(FILE)
    plan = lake("plan", file, "--check", code=1)
    assert plan["rows_due"] == 10 + 25 and changes(plan)["prod", "keep"] == (None, "30d")
    assert lake("apply", file, code=2)["needs_confirmation"]
    assert "35 rows would come due" in lake("apply", file, "--yes", "--max-rows-due", 34, code=2)["error"]
    assert lake("env", "list")["environments"] == []

    assert lake("apply", file, "--yes", "--max-rows-due", 35)["changes"] == plan["changes"]
    assert lake("audit")["records"][0]["after"]["sha256"] == hashlib.sha256(FILE.encode()).hexdigest()
    assert lake("plan", file, "--check")["changes"] == []
    assert sum(one["rows_expired"] for one in lake("sweep")["datasets"]) == 35
    assert ids(tmp_path / "db/free/a.lance") == [1000, 1100, 1200, 1300, 2000]

    lake("retention", "set", "prod/paid", "--keep", "60d")
    assert changes(lake("plan", file, "--check", code=1)) == {("prod/paid", "keep"): ("60d", "30d (inherited)")}


def test_globs_and_lists_of_columns_cover_tables_that_appear_later(lake, save, tmp_path):
    lake("apply", file := save(FILE), "--yes")
    later = [table(tmp_path, "free/b"), table(tmp_path, "other", "created_at"), table(tmp_path, "timeless", "at")]
    assert lake("plan", file, "--check")["changes"] == []
    lake("sweep")
    assert [len(ids(path)) for path in later] == [5, 20, 30]
    assert lake("plan", file, "--check")["changes"] == []


def test_taking_something_out_shows_and_never_shortens_retention_unasked(lake, save, tmp_path):
    lake("env", "create", "other")
    lake("retention", "set", "other", "--keep", "9d")
    lake("apply", save(FILE.replace('"30d"', '"300d"')), "--yes")
    for text, change in [
        (FILE.replace('keep = "30d"', ""), ("prod", "keep")),
        (FILE.replace('"30d"', '"300d"').partition("[[env.prod.tables.rules]]")[0], ("prod/free/a", "rule first")),
        ('[env.prod]\nkeep = "300d"', ("prod/paid", "table")),
    ]:
        assert change in changes(lake("plan", save(text)))
        assert lake("apply", save(text), code=2)["needs_confirmation"]
    lake("apply", save(text), "--yes")
    assert lake("sweep")["datasets"] == [] and lake("retention", "get", "other")["cold_days"] == 9


def test_a_file_is_applied_whole_or_not_at_all(lake, save):
    lake("apply", save(FILE), "--yes")
    before = lake("audit", "--all")
    for text in [
        FILE + '[env.new]\ncold_tier = "db/paid.lance/cold"',
        FILE.replace("30d", "9d") + '[env.new]\ncold_tier = "lake.toml/cold"',
    ]:
        process = lake.start("apply", save(text), "--yes")
        assert "cold" in process.communicate()[1].splitlines()[-2] and process.returncode != 0
        assert lake("audit", "--all") == before


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ('keep = "30d"', 'kep = "30d"', 2, "did you mean `keep`"),
        ("time_column", "time_colum", 6, "did you mean `time_column`"),
        ("[env.prod]", "[envs.prod]", 1, "did you mean `env`"),
        ('"30d"', '"30 fortnights"', 2, "`keep`"),
        ('"30d"', "0", 2, "3650"),
        ('"30d"', "30d", 2, "between quotes"),
        ('"14d"', "“14d”", 11, "curly quotes"),
        ('["created_at", "ts"]', '"tss"', 4, "tss"),
        ("id = 2000", "idd = 2000", 15, "idd"),
        ("id = 2000", "id = ", 15, "`where`"),
        ('"free/*"', '"free/[a"', 10, "`match`"),
    ],
)
def test_a_mistake_names_its_line_and_its_cause(lake, save, old, new, line, words):
    error = lake("apply", save(FILE.replace(old, new)), "--yes", code=2)["error"]
    assert f"lake.toml, line {line}: " in error and words in error


def test_a_file_means_the_same_however_it_was_saved(lake, save):
    expected = changes(lake("plan", save(FILE)))
    for data in [
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace('"30d"', "30 # a month").replace('"14d"', "'14 days'").replace("\n", " \n\t").rstrip(),
        FILE.replace('path = "db"', 'path = "./db/"'),
    ]:
        assert changes(lake("plan", save(data))) == expected
    assert "UTF-8" in lake("plan", save(f"# é\n{FILE}".encode("latin-1")), code=2)["error"]


def test_an_entry_that_matches_no_table_is_a_notice(lake, save):
    notices = lake("plan", save(FILE.replace("free/*", "gratis/*")))["notices"]
    assert [notice["kind"] for notice in notices] == ["entry_matches_nothing"] and "line 8" in notices[0]["message"]


@pytest.mark.parametrize("seed", range(4))
def test_the_export_of_any_catalog_plans_no_change(lake, save, tmp_path, seed):
    chance, db = random.Random(seed), tmp_path / "db"
    odd = table(tmp_path, 'we"ird [*]')
    write(outside := tmp_path / "outside.lance", appends(range(2), 1))
    lake("env", "create", "prod")
    lake("env", "create", "a.b c")
    steps = [
        ("apply", save(FILE)),
        ("dataset", "discover", "prod", db, "--time-column", "ts"),
        ("dataset", "discover", "a.b c", db / "free", "--time-column", "created_at", "--exclude", "x*"),
        ("dataset", "register", "a.b c/renamed", odd, "--time-column", "ts", "--grace", "90m"),
        ("dataset", "register", "prod/outside", outside, "--expires-column", "ts"),
        ("dataset", "unregister", "prod/paid"),
        ("dataset", "set", "prod/free/a", "--no-time-column"),
        ("retention", "set", "prod/paid", "--hot-days", 3, "--max-bytes", 1234567),
        ("retention", "set", "prod", "--keep", 45, "--erase-after-days", 20),
        ("retention", "set", "prod/free/a", "--erase-after-days", "off"),
        ("rule", "add", "prod", "q'uote", "--where", "text = 'a\\\"\n'", "--keep", 9),
        ("rule", "add", "prod/paid", "own", "--where", "id > 5", "--keep", 99),
        ("env", "cold-tier", "set", "a.b c", tmp_path / "cold"),
    ]
    done = 0
    for step in [steps[seed % 2], *chance.sample(steps[2:], len(steps) - 2)]:
        process = lake.start(*step, "--yes")
        process.communicate()
        done += process.returncode == 0
        (exported := tmp_path / "exported.toml").write_text(text := lake("export")["toml"])
        jsonschema.validate(tomllib.loads(text), SCHEMA)
        assert lake("plan", exported)["changes"] == [], (step, text)
    assert done > 6
    shutil.rmtree(db / "paid.lance")
    exported.write_text(lake("export")["toml"])
    assert lake("plan", exported)["changes"] == []


def test_the_schema_takes_the_examples_of_the_docs_and_refuses_a_wrong_key():
    pages = [page for page in DOCS.rglob("*.md") if page.parent.name != "internals"]
    examples = [text for page in pages for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S)]
    assert len(examples) > 1
    for text in [FILE, *examples]:
        jsonschema.validate(tomllib.loads(text), SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(FILE.replace("match", "glob")), SCHEMA)


def test_a_rule_reads_its_list_from_a_file_and_the_plan_shows_who_joined_and_left(lake, uri, tmp_path):
    write(uri, appends(range(5, 7), 1))
    (file := tmp_path / "lake.toml").write_text(
        '[env.prod]\nkeep = "1y"\n[[env.prod.rules]]\nname = "trial"\nwhere_from = "trial.sql"\nkeep = "1d"\n'
        '[[env.prod.rules]]\nname = "nobody"\nwhere = "id IN ()"\nkeep = "18 months"\n'
        '[[env.prod.tables]]\npath = "db"\ntime_column = "ts"\n'
    )
    assert "trial.sql" in lake("plan", file, code=2)["error"]
    (tmp_path / "trial.sql").write_text("id IN ()")
    assert lake("apply", file, "--yes")["rows_due"] == 0
    assert [lake("retention", "get", "prod")["cold_days"], lake("rule", "list")["rules"][0]["keep_days"]] == [365, 548]
    assert lake("sweep", "--dry-run")["datasets"][0]["rows_expired"] == 0

    for listed in (range(500, 600), range(501, 602)):
        text = "id IN (\r\n" + ",\r\n".join(map(str, listed)) + "\r\n)\r\n"
        (tmp_path / "trial.sql").write_text(text, encoding="utf-8-sig", newline="")
        report = lake("apply", file, "--yes")
    (change,) = report["changes"]
    assert (change["values_added"], change["values_removed"], report["rows_due"]) == (["600", "601"], ["500"], 101)


def test_a_plan_only_reads_the_catalog(lake, tmp_path, postgres):
    (file := tmp_path / "lake.toml").write_text(FILE)
    shared = {"LAKE_CATALOG_URL": postgres.new_database()}
    for catalog in ({}, shared):
        lake("apply", file, "--yes", **catalog)
        lake("sweep", **catalog)
        lake("hold", "add", "prod/paid", "--where", "id = 1000", "--reason", "a case", **catalog)
    file.write_text(FILE.replace('"30d"', '"20d"'))
    read_only = f"sqlite://{lake.home}/catalog.db?mode=ro"
    without_writes = shared["LAKE_CATALOG_URL"] + "&options=-c%20default_transaction_read_only%3Don"
    without_writes = without_writes if "?" in without_writes else without_writes.replace("&", "?")
    assert [lake("plan", file, LAKE_CATALOG_URL=url)["rows_due"] for url in (read_only, without_writes)] == [10, 10]
