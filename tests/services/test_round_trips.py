"""A sweep asks a bucket for little, and still notices what happens between its requests."""

import json
import time
from functools import partial

import lance
import numpy as np
import pyarrow as pa
import pytest
from tables import PER_DAY, appends, drop, files, ids, rows, versions, write


@pytest.fixture
def table(bucket, lake, s3):
    """Four days, half of them expired."""
    write(uri := f"{bucket}/t.lance", appends(range(28, 32)))
    lake.env["AWS_ENDPOINT"] = s3.url
    lake.register(uri)
    return uri


def once_at(s3, part, act):
    """The application acts while lake's first PUT of such a file is on its way."""
    acted = []

    def rule(request):
        if request.method == "PUT" and part in request.target and not acted:
            acted.append(act())

    s3.rule = rule
    return acted


def test_no_file_is_read_twice_nor_a_manifest_that_lake_wrote(lake, table, s3):
    s3.log.clear()
    assert lake.sweep()["fragments_compacted"] == 2
    read = [target for method, target, _ in s3.log if method == "GET" and "?" not in target]
    written = {target for method, target, _ in s3.log if method == "PUT"}
    assert len(read) == len(set(read)) > 8 and written.isdisjoint(read)


@pytest.mark.parametrize(("megabytes", "is_multipart"), [(7, False), (17, True)])
def test_only_a_large_file_is_uploaded_in_parts(lake, bucket, s3, megabytes, is_multipart):
    random = np.random.default_rng(0)
    pieces = [
        piece.append_column("payload", pa.array([random.bytes(megabytes * 10**6 // PER_DAY) for _ in piece["id"]]))
        for piece in appends(range(2, 3))
    ]
    before = write(uri := f"{bucket}/t.lance", pieces).to_table()
    lake.register(uri)
    assert lake.sweep(AWS_ENDPOINT=s3.url)["fragments_compacted"] == 2
    assert any("partNumber" in target for _, target, _ in s3.log) == is_multipart
    assert lance.dataset(uri).to_table() == before


@pytest.mark.parametrize("part", ["/_transactions/", "/data/"])
def test_writes_that_lake_has_not_listed_are_kept(lake, table, s3, part):
    acted = once_at(s3, part, lambda: write(table, [rows([-1])]).delete("id = 2850"))
    assert lake.sweep()["rows_expired"] == 2 * PER_DAY
    assert acted and ids(table) == [-1, *(i for i in range(2800, 3000) if i != 2850)]


def stalled_in_the_last_check(s3, is_slow, act):
    """The application acts while one request of the first commit's last checks is slow."""
    stages = []

    def rule(request):
        if not stages and request.method == "PUT" and request.target.endswith(".txn"):
            stages.append("checking")
        elif stages == ["checking"] and is_slow(request):
            stages.append("stalled")
            time.sleep(0.5)
            answer = request.forward()
            act()
            return answer

    s3.rule = rule
    return stages


@pytest.mark.parametrize("slow", ["_refs", "_versions"])
def test_a_table_that_is_made_again_during_a_slow_listing_gets_no_commit(lake, table, s3, slow):
    def make_again():
        drop(table)
        write(table, [rows([7])])

    stages = stalled_in_the_last_check(s3, lambda one: "list-type" in one.target and slow in one.target, make_again)
    lake("sweep")
    assert (stages[1:], ids(table), versions(table)) == (["stalled"], [7], [1])


def test_a_hold_tag_that_comes_during_a_slow_check_stops_the_expiry(lake, table, s3):
    before = versions(table)
    hold = partial(lance.dataset(table).tags.create, "lake-hold-dataset", before[-1])
    stages = stalled_in_the_last_check(s3, lambda one: one.method == "HEAD", hold)
    lake("sweep")
    assert (stages[1:], versions(table)) == (["stalled"], before)


def test_a_hold_tag_that_comes_just_before_the_commit_stops_the_expiry(lake, table, s3):
    before = versions(table), [path for path in files(table) if "_refs" not in path]
    once_at(s3, "/_transactions/", lambda: lance.dataset(table).tags.create("lake-hold-dataset", before[0][-1]))
    (report,) = lake("sweep")["datasets"]
    assert "on hold" in json.dumps(report["notices"])
    assert (versions(table), [path for path in files(table) if "_refs" not in path]) == before
