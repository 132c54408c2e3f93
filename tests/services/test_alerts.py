"""The webhook and the ping, against a server on loopback."""

import json
import shutil
import threading
import time

import lance
import pytest
import servers
from proxy import Answer, Proxy
from tables import appends, ids, write

SECRET = "T0KEN-hunter2"


@pytest.fixture
def hook(lake, uri):
    """It collects the messages and counts the pings of `lake`, which has one dataset."""
    write(uri, appends(range(27, 31), 1))
    lake.register(uri, "<!channel> & t")
    with Proxy(f"http://127.0.0.1:{servers.free_port()}") as hook:
        hook.messages, hook.pings, hook.status = [], [], 200

        def receive(request):
            assert SECRET in request.target
            if hook.status == 200:
                hook.messages.append(json.loads(request.body)) if request.body else hook.pings.append(request.method)
            return Answer(hook.status)

        hook.rule = receive
        hook.kinds = lambda: [event["kind"] for message in hook.messages for event in message["events"]]
        lake.env |= {"LAKE_WEBHOOK_URL": f"{hook.url}/hook/{SECRET}", "LAKE_PING_URL": f"{hook.url}/ping/{SECRET}"}
        yield hook


def test_a_failure_is_told_once_and_so_is_its_end(lake, hook, uri):
    lake("sweep", "--dry-run")
    lake("sweep")
    assert (hook.messages, hook.pings) == ([], ["GET"])
    shutil.move(uri, f"{uri}.away")
    for hook.status in (500, 200, 200):
        lake("sweep", code=1)
    assert (hook.kinds(), len(hook.pings)) == (["dataset_failing"], 1)
    assert "prod/&lt;!channel&gt; &amp; t is failing" in hook.messages[0]["text"]
    assert hook.messages[0]["events"][0]["dataset"] == "prod/<!channel> & t"
    shutil.move(f"{uri}.away", uri)
    lake("sweep")
    lake("sweep")
    assert (hook.kinds()[1:], len(hook.pings)) == (["dataset_recovered"], 3)
    assert SECRET.encode() not in b"".join(path.read_bytes() for path in lake.home.rglob("*") if path.is_file())


def test_the_brake_a_waiting_table_and_an_overdue_erasure_are_told(lake, hook, uri, tmp_path):
    lake("dataset", "discover", "prod", tmp_path / "db", "--time-column", "ts", "--yes")
    lake("retention", "set", "prod/<!channel> & t", "--keep", 60)
    lake("sweep")
    lake("env", "create", "other")
    lake("retention", "set", "other", "--keep", 30)
    shutil.copytree(uri, tmp_path / "elsewhere" / "backup.lance")
    lake("dataset", "discover", "other", tmp_path / "elsewhere", "--time-column", "ts", "--yes")
    lake("sweep")
    assert hook.kinds() == ["table_waits"]
    lance.dataset(uri).update({"ts": "TIMESTAMP '2001-01-01 00:00:00'"})
    lake("sweep", code=1)
    assert hook.kinds()[1:] == ["braked"]
    lake("hold", "add", "prod", "--reason", "a case")
    lake("forget", "prod", "--column", "id", "--value", 2750, "--within", "1s", "--yes", code=1)
    time.sleep(1.5)
    lake.start("sweep").communicate()
    assert "erasure_overdue" in hook.kinds()


def test_a_server_tells_of_its_sweeps(lake, hook, uri):
    shutil.rmtree(uri)
    with lake.serve():
        for _ in range(600):
            if not hook.messages:
                time.sleep(0.1)
    assert hook.kinds() == ["dataset_failing"]


def test_a_dead_endpoint_fails_no_sweep_and_its_url_is_never_shown(lake, hook, uri):
    never = threading.Event()
    hook.rule = lambda _: never.wait(200) and None
    for url in (f"{hook.url}/{SECRET}", f"http://{SECRET}@127.0.0.1:{servers.free_port()}/{SECRET}"):
        lake("sweep", "-vv", LAKE_PING_URL=url, LAKE_LOG="trace")
        assert "could not ping" in lake.last_output and SECRET not in lake.last_output
    never.set()
    assert len(ids(uri)) == 300
    assert "LAKE_WEBHOOK_URL" in lake("sweep", LAKE_WEBHOOK_URL=SECRET, code=2)["error"]
    assert SECRET not in lake.last_output


def test_a_pass_is_pinged_once_and_only_if_no_worker_had_a_failure(lake, hook, uri):
    for _ in range(2):
        lake("sweep", "--pass-name", "good")
    assert len(hook.pings) == 1
    shutil.move(uri, f"{uri}.away")
    lake("sweep", "--pass-name", "bad", code=1)
    shutil.move(f"{uri}.away", uri)
    assert lake("sweep", "--pass-name", "bad")["skipped"] == 1
    assert len(hook.pings) == 1
