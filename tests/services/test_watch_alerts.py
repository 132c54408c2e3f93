"""How a watcher tells people and programs that a table is in trouble."""

import json
import urllib.error
import urllib.request

import servers
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from proxy import Answer, Proxy
from tables import manifest, rows, write
from watching import fragments, idle, one_by_one, until, watching

SECRET = "T0KEN-hunter2"


def get(url):
    try:
        with urllib.request.urlopen(url) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_a_failure_and_its_end_reach_the_webhook_the_endpoints_and_the_log(alone, uri, tmp_path):
    one_by_one(uri, range(20))
    idle(uri)
    write(broken := tmp_path / "db" / "<b>.lance", [rows([1])])
    manifest(broken, 2).write_bytes(b"")
    with Proxy(f"http://127.0.0.1:{servers.free_port()}") as hook:
        messages, pings = [], []
        hook.rule = lambda request: (messages if request.body else pings).append(request.body) or Answer(200)
        urls = {"LAKE_WEBHOOK_URL": f"{hook.url}/hook/{SECRET}", "LAKE_PING_URL": f"{hook.url}/ping/{SECRET}"}
        with watching(alone, tmp_path / "db", "--listen", "127.0.0.1:0", **urls) as watcher:
            url = json.loads(watcher.log().splitlines()[0])["url"]
            until(lambda: messages and fragments(uri) == 1 and '"worked"' in watcher.log())
            assert (get(f"{url}/healthz")[0], pings) == (503, [])
            families = text_string_to_metric_families(get(f"{url}/metrics")[1])
            metrics = {sample.name: sample.value for family in families for sample in family.samples}
            wanted = ["tables", "tables_failing", "fragments_compacted_total", "last_success_timestamp_seconds"]
            assert [metrics[f"lake_watch_{name}"] for name in wanted] == [2, 1, 20, 0]
            manifest(broken, 2).unlink()
            until(lambda: len(messages) == 2 and pings)
            assert get(f"{url}/healthz")[0] == 200
            log = watcher.log()
    events = [event for message in messages for event in json.loads(message)["events"]]
    assert [(event["kind"], event["table"]) for event in events] == [
        ("table_failing", "<b>"),
        ("table_recovered", "<b>"),
    ]
    assert "&lt;b&gt; is failing" in json.loads(messages[0])["text"] and SECRET not in log
    assert {json.loads(line)["event"] for line in log.splitlines()} >= {"started", "failed", "recovered", "worked"}


def test_an_address_that_is_taken_fails_the_start(alone, uri):
    write(uri, [rows([1])])
    with Proxy(f"http://127.0.0.1:{servers.free_port()}") as other:
        failure = alone("maintain", uri, "--watch", "--listen", other.url.removeprefix("http://"), code=1)
    assert "cannot listen" in failure["error"]


def test_a_directory_that_stays_missing_is_a_failure(alone, uri, tmp_path):
    write(uri, [rows([1])])
    with watching(alone, tmp_path / "db", "--listen", "127.0.0.1:0") as watcher:
        health = json.loads(watcher.log().splitlines()[0])["url"] + "/healthz"
        (tmp_path / "db").rename(tmp_path / "away")
        until(lambda: get(health)[0] == 503)
        (tmp_path / "away").rename(tmp_path / "db")
        until(lambda: get(health)[0] == 200)
