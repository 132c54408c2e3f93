"""`lake verify` on tables that have been damaged in each way."""

import json
from pathlib import Path

import lance
import pytest
import servers
from damage import DAMAGE
from tables import appends, files, rows, write
from test_cold_moves import with_blobs
from tiers import set_tier


@pytest.fixture
def table(lake, uri, tmp_path):
    """Swept, with an index, a deletion file and a cold tier."""
    dataset = write(uri, appends(range(3, 12)))
    dataset.create_scalar_index("id", "BTREE")
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")
    lake("sweep")
    lance.dataset(uri).delete("id = 333")
    return Path(uri)


def test_a_sound_table_passes_unwritten_and_its_orphans_are_listed(lake, table, tmp_path):
    (table / "data/stray.lance").write_bytes(bytes(123))
    before = files(table) | files(tmp_path / "cold")
    report = lake("verify", "prod/t")
    assert (report["problems"], report["orphaned_bytes"]) == ([], 123)
    assert report["versions"] == len(lance.dataset(table).versions())
    assert files(table) | files(tmp_path / "cold") == before


def test_each_kind_of_file_is_checked_in_every_version(lake, table, tmp_path):
    def only(pattern, directory=table):
        return max(directory.rglob(pattern), key=lambda path: path.stat().st_mtime_ns)

    first = lance.dataset(table, version=1).get_fragments()[0].metadata.files[0].path
    for path, needs in [
        (table / "data" / first, "old version"),
        (only("lake-*.lance", tmp_path / "cold"), "current version"),
        (only("_deletions/*"), "current version"),
        (only("_indices/*/page_data.lance"), "current version"),
    ]:
        content = path.read_bytes()
        for damage, what in [(path.unlink, "is missing"), (lambda: path.write_bytes(content[:-1]), "bytes, not")]:  # noqa: B023
            # A manifest does not record a deletion file's size.
            if what == "is missing" or path.parent.name != "_deletions":
                damage()
                problem = lake("verify", code=1)["problems"][0]
                assert all(text in problem["problem"] for text in (path.name, what, needs)), problem
                assert problem["mend"]
        path.write_bytes(content)
    assert lake("verify")["problems"] == []


@pytest.mark.parametrize("managed", [False, True])
def test_the_files_of_blobs_and_branches_are_checked(lake, uri, managed):
    pieces = [with_blobs(piece, managed) for piece in appends(range(2), 1)]
    branch = write(uri, pieces[:1], data_storage_version="2.2").create_branch("trial")
    lance.write_dataset(pieces[1], branch, mode="append")
    lake.register(uri)
    assert lake("verify")["problems"] == []
    for path in [*Path(uri).glob("[d_]*/**/*.blob"), *Path(uri).glob("tree/trial/data/*.lance")]:
        content = path.read_bytes()
        path.unlink()
        assert path.name in lake("verify", code=1)["problems"][0]["problem"]
        path.write_bytes(content)


def test_a_broken_manifest_a_missing_table_and_overdue_rows_are_problems(lake, uri, tmp_path):
    write(uri, appends(range(29, 34), 1))
    lake.register(uri)
    (problem,) = lake("verify", code=1)["problems"]
    assert problem["problem"].startswith("200 rows overdue")
    assert lake("verify", "--overdue-after", "5d")["problems"] == []
    lake("sweep")
    max(Path(uri).glob("_versions/*.manifest")).write_bytes(b"not a manifest")
    assert "a version cannot be read" in lake("verify", code=1)["problems"][0]["problem"]
    Path(uri).rename(tmp_path / "away")
    assert "nothing exists" in lake("verify", code=1)["problems"][0]["problem"]


def test_external_records_must_agree_with_the_versions(lake, bucket, moto):
    plain = f"{bucket}/t.lance"
    uri = f"{plain.replace('s3', 's3+ddb', 1)}?ddbTableName={servers.new_commit_table(moto)}"
    write(uri, appends(range(3), 1))
    lake.register(uri)
    assert lake("verify")["problems"] == []
    lance.dataset(uri).cleanup_old_versions(retain_versions=1)
    write(plain, appends(range(3, 4), 1))
    problems = [problem["problem"] for problem in lake("verify", code=1)["problems"]]
    assert ("has no record" in problems[0], problems[1].endswith("gone: 2")) == (True, True)
    lake.sweep()
    assert lake("verify")["problems"] == []


@pytest.mark.parametrize("how", ["empty", "short", "zeros", "all but the footer"])
def test_a_torn_data_file_is_named_by_each_command_that_reads_it(lake, uri, how):
    write(uri, [rows(range(2000))])
    lake.register(uri)
    (file,) = Path(uri, "data").iterdir()
    whole = file.read_bytes()
    file.write_bytes(DAMAGE[how](whole) if how in DAMAGE else bytes(len(whole) - 40) + whole[-40:])
    (report,) = lake("sweep", code=1)["datasets"]
    assert "is damaged" in report["error"] and file.name in report["error"]
    assert file.name in json.dumps(lake("verify", "prod/t", "--deep", code=1)["problems"])
    with lake.start("forget", "prod", "--column", "id", "--value", 1, "--dry-run") as process:
        assert file.name in process.communicate()[0]
    file.write_bytes(whole)
    assert lance.dataset(uri).count_rows() == 2000
