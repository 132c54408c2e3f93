"""The Rust tests that need a server, and that `cargo test` therefore lists as ignored."""

import os
import re
import subprocess

import namespaces
import pytest
import servers


def passed(selector, *flags, **env):
    command = ["cargo", "test", "--locked", "--tests", "--", selector, *flags]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return sorted(re.findall(r"^test (?:\w+::)*(\w+) \.\.\. ok$", done.stdout, re.MULTILINE))


def test_the_catalog_suite_passes_on_postgresql(postgres):
    assert passed("postgres::", "--ignored", LAKE_TEST_POSTGRES=postgres.url("postgres")) == passed("sqlite::") != []


@pytest.mark.parametrize("recorded", [False, True])
def test_the_engine_conforms_in_a_bucket(bucket, moto, recorded):
    root = f"{bucket}/a root"
    if recorded:
        root = f"{root.replace('s3', 's3+ddb', 1)}?ddbTableName={servers.new_commit_table(moto)}"
    assert len(passed("in_a_bucket", "--ignored", LAKE_TEST_ROOT=root)) == 1


def test_the_engine_conforms_on_azure(container):
    assert len(passed("in_a_bucket", "--ignored", LAKE_TEST_ROOT=f"{container}/a root")) == 1


def test_the_engine_conforms_through_a_namespace(tmp_path):
    with namespaces.serving(tmp_path) as namespace:
        assert len(passed("through_a_namespace", "--ignored", LAKE_TEST_ROOT=f"{namespace.url}//suite")) == 1
        assert namespace.count("version/create") > 100 and namespace.count("version/delete") > 0
