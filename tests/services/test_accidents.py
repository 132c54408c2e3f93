"""Root's cron job, a manifest that a power cut has damaged, a disk that is not mounted, and absurd flags."""

import json
import os
import stat
from pathlib import Path

import pytest
from tables import LIVE, appends, files, ids, manifest, rows, versions, write
from tiers import ONE, set_tier

NOBODY = 65534


def permissions(*roots):
    found = [path.stat() for root in roots for path in [Path(root), *Path(root).rglob("*")]]
    return {(stat.filemode(each.st_mode), each.st_uid, each.st_gid) for each in found}


def test_what_lake_creates_has_the_table_s_owner_group_and_mode(lake, uri, tmp_path):
    write(uri, [rows(range(2900, 3100)), *appends(range(6, 9))]).create_scalar_index("id", "BTREE")
    write(uri, [rows(range(10))])
    # Only root can give a file away. Any other user still shows that the mode is not the umask's.
    owner = (NOBODY, NOBODY) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    for path in [Path(uri), *Path(uri).rglob("*")]:
        os.chown(path, *owner)
        path.chmod(0o770 if path.is_dir() else 0o660)
    expected = permissions(uri)
    lake.register(uri)
    set_tier(lake, tmp_path / "cold")

    lake.launcher = ["sh", "-c", 'umask 077; exec "$@"', "sh"]
    (report,) = lake("sweep")["datasets"]
    assert all(report[work] for work in ["rows_expired", "fragments_compacted", "rows_indexed", "fragments_moved"])
    assert permissions(uri, *(tmp_path / "cold").iterdir()) == expected
    lake("undo", "prod/t", "--yes")
    lake("purge", "prod/t", "--grace", "0s", "--yes")
    lake("dataset", "recall", "prod/t")
    lake("hold", "add", "prod/t", "--reason", "case 1")
    assert permissions(uri, *(tmp_path / "cold").iterdir()) == expected


@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
def test_a_damaged_newest_manifest_is_named_and_hides_no_other_dataset(lake, uri, kept):
    other = uri.replace("t.lance", "u.lance")
    write(uri, appends(range(1))), write(other, [rows([1, 4000])])
    lake.register(uri), lake.register(other, "u")
    newest = manifest(uri, 2)
    os.truncate(newest, int(newest.stat().st_size * kept))

    for command in ["verify"], ["status"], ["purge", "prod/t", "--yes"], ["maintain", uri], ["sweep"]:
        report = lake(*command, code=1)
        assert newest.name in json.dumps(report) and "lake repair" in json.dumps(report)
    assert [dataset["status"] for dataset in report["datasets"]] == ["failed", "swept"]
    newest.unlink()
    lake("sweep")
    assert ids(uri) == LIVE[50:100]


def test_a_damaged_old_manifest_goes_with_its_version(lake, uri):
    write(uri, [rows([i]) for i in range(6)])
    lake.register(uri)
    os.truncate(manifest(uri, 1), 0)
    os.truncate(manifest(uri, 3), 100)
    assert manifest(uri, 3).name in json.dumps(lake("verify", code=1))
    lake("status")

    # While its version is kept, there is no telling which files it needs.
    assert manifest(uri, 3).name in lake.sweep(code=1, LAKE_LANCE_RETAIN_VERSIONS="5")["error"]
    assert lake.sweep(**ONE)["versions_removed"] == 6
    assert (versions(uri), ids(uri), lake("verify")["problems"]) == ([7], LIVE[:6], [])


@pytest.mark.parametrize("leaves_a_directory", [False, True])
def test_an_unmounted_tier_fails_its_datasets_and_gets_no_data(lake, uri, tmp_path, leaves_a_directory):
    tier, disk = tmp_path / "cold", tmp_path / "disk"
    write(uri, appends(range(10, 11)))
    lake.register(uri)
    set_tier(lake, tier)
    lake.sweep(**ONE)
    assert lake.sweep(**ONE)["status"] == "idle"
    tier.rename(disk)
    if leaves_a_directory:
        tier.mkdir()

    assert "mounted" in lake.sweep(code=1, **ONE)["error"]
    assert "mounted" in lake("env", "cold-tier", "set", "prod", tier, "--yes", code=1)["error"]
    write(uri, appends(range(9, 10)))
    assert lake.sweep(code=1, **ONE)["fragments_moved"] == 0
    assert (tier.exists(), files(tier)) == (leaves_a_directory, {})

    disk.rename(tier)
    assert (lake.sweep(**ONE)["fragments_moved"], ids(uri)) == (1, LIVE[900:1100])


def test_jobs_far_above_the_work_cost_nothing(lake, uri):
    write(uri, [rows([1, 4000])])
    lake.register(uri)
    assert lake.sweep("--jobs", 2**63 - 1)["rows_expired"] == 1


def test_a_cron_job_s_own_lock_on_the_table_stalls_nothing(lake, uri):
    write(uri, [rows([1]), rows([2])])
    lake.register(uri)
    lake.launcher = ["flock", uri]
    assert lake.sweep(**ONE)["versions_removed"] == 2
    assert lake("hold", "add", "prod/t", "--reason", "case 1")["tables"] == 1
