"""Every route of `lake serve`: the API, the pages, the health check and the metrics."""

import http.client
import json
import re
import shutil
import time
from urllib.parse import urlencode, urlsplit

from prometheus_client.openmetrics.parser import text_string_to_metric_families
from surface import shape


class Client:
    """Notes each answer as it comes, so it follows no redirect."""

    def __init__(self, notes, server):
        self.notes, self.server = notes, server
        self.headers = {}

    def send(self, request, body=None, case="", **headers):
        """`request` is a method and a path. `case` says what sets it apart, if its path does not."""
        connection = http.client.HTTPConnection(urlsplit(self.server.url).netloc, timeout=60)
        try:
            connection.request(
                *(request + self.notes.added_flags.get(request, "")).split(), body, self.headers | headers
            )
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        media_type = response.headers.get("Content-Type", "").partition(";")[0]
        facts = {f"answers {response.status}"} | ({f"as {media_type}"} if media_type else set())
        if location := response.headers["Location"]:
            facts.add(f"points to {urlsplit(location).path}")
        if media_type.endswith("json"):
            document = json.loads(text)
            facts |= operations(document) if "openapi" in document else shape(document)
        if cookie := response.headers["Set-Cookie"]:
            self.headers["Cookie"] = cookie.partition(";")[0]
        self.notes.add(f"{request}, {case}" if case else request, facts)
        return text

    def api(self, request, body=None, case="", token=None):
        method, path = request.split()
        authorization = f"Bearer {token or self.server.token}"
        return self.send(f"{method} /api/v1/{path}", body and json.dumps(body), case, Authorization=authorization)

    def form(self, path, case="", **fields):
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        return self.send(f"POST {path}", urlencode(fields), case, **kind)

    def wait_for_sweep(self):
        deadline = time.monotonic() + 120
        while any(run["status"] == "running" for run in self.server.api("runs")["runs"]):
            assert time.monotonic() < deadline, "the sweep did not end"
            time.sleep(0.05)


def operations(openapi):
    facts = set()
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            route = f"route {method.upper()} {path}"
            queries = [parameter["name"] for parameter in operation.get("parameters", []) if parameter["in"] == "query"]
            facts |= {route, *(f"{route} takes ?{name}" for name in queries)}
    return facts


def admin_token(notes):
    return notes.program("token create ada --role admin")["token"]


def api(notes):
    lake, prod = notes.program, "environments/prod"
    events = notes.table("db/events.lance", [0], [80], [99])
    events.tags.create("kept", 1)
    events.create_branch("trial", 2)
    events.create_scalar_index("id", "BTREE")
    notes.table("db/events.lance", *[[99]] * 10)
    for name in ["gone", "held", "logs"]:
        notes.table(f"db/{name}.lance", [99], [99])
    notes.prod("events", "gone", "held", "logs")
    lake("hold add prod/held --reason Case")
    lake("retention set prod/logs --hot-days 7 --cold-days 365")
    shutil.rmtree(notes.directory / "db/gone.lance")
    viewer = lake("token create bob --role viewer")["token"]

    with lake.serve(admin_token(notes)) as server:
        client = Client(notes, server)
        call = client.api
        client.send("GET /api/v1/openapi.json")
        call("POST environments", {"name": "meta", "system": True})
        call("POST environments", {"name": "prod"})
        tier = {"uri": str(notes.directory / "cold")}
        call(f"PUT {prod}/cold-tier", tier)
        call(f"PUT {prod}/cold-tier?confirm=true", tier)
        call(f"GET {prod}/cold-tier")

        call(f"GET {prod}/datasets/events/explain")
        call(f"GET {prod}/datasets/held/explain")
        call(f"GET {prod}/retention/preview?hot_days=3&cold_days=14")
        call("POST runs", {"environment": "prod"})
        client.wait_for_sweep()
        call("GET runs?environment=prod&limit=1&after=9")
        call("GET runs/1")
        call(f"GET {prod}/ages")
        call(f"GET {prod}/datasets?limit=2&after=events")
        call(f"GET {prod}/datasets?failing=true")
        call(f"GET {prod}/datasets/held")

        for target in [prod, f"{prod}/datasets/events"]:
            policy = {"hot_days": 3, "cold_days": 14 if target == prod else 7, "erase_after_days": 30}
            call(f"PUT {target}/retention", policy)
            call(f"PUT {target}/retention?confirm=true", policy)
            call(f"GET {target}/retention")
            call(f"DELETE {target}/retention?confirm=true")
        call(f"DELETE {prod}/datasets/logs/retention")
        call(f"DELETE {prod}/cold-tier")

        notes.table("followed/clicks.lance", [99])
        lake("env create staging")
        lake("dataset discover staging followed")
        lake("sweep --env staging")
        call("GET environments/staging", case="after a sweep")
        shutil.rmtree(notes.directory / "followed")
        lake("sweep --env staging", code=1)
        call("GET environments/staging", case="with its followed directory gone")

        lake("hold add prod --reason Audit", code=1)
        call("GET environments")
        call("GET environments?limit=1&after=a")
        call(f"GET {prod}")
        holds = json.loads(call("GET holds?environment=prod&limit=1"))
        server.api(f"holds?{urlencode({'after': holds['next']})}")
        call("GET audit?environment=prod&limit=1&after=999")
        call("GET audit")

        call(f"PUT {prod}/retention", {"hot_days": 9, "cold_days": 3}, "with a bad window")
        call("GET environments", case="with an unknown token", token="unknown")
        call("POST runs", case="as a viewer", token=viewer)
        call("PUT environments/meta/retention", {"hot_days": 1, "cold_days": 2})
        call("GET environments/unknown")
        call("DELETE runs")
        call("POST environments", {"name": "x" * 20_000}, "with a long body")
        call(f"GET {prod}/datasets/gone/explain")

    # Each sweep gets a server of its own, since a server refuses another until the last has wound down.
    for body in [{"dataset": "prod/logs"}, None]:
        with lake.serve(server.token) as server:
            Client(notes, server).api("POST runs", body, "of a dataset" if body else "of all")


def pages(notes):
    notes.table("db/events.lance", [0], [99])
    notes.prod("events")
    prod = "/environments/prod"
    with notes.program.serve(admin_token(notes)) as server:
        client = Client(notes, server)
        client.send("GET /", case="signed out")
        for path in ["/sign-in", "/assets/lake.css", "/assets/lake.js", "/assets/lake.svg"]:
            client.send(f"GET {path}")
        client.form("/sign-in", "with an unknown token", token="unknown")
        client.form("/sign-in", token=server.token)
        csrf = re.search(r'name="csrf" value="([^"]+)"', client.send("GET /"))[1]
        for path in [
            "/runs",
            "/audit",
            *(prod + tab for tab in ["", "/datasets", "/datasets/events", "/runs", "/audit"]),
        ]:
            client.send(f"GET {path}")
        client.form(prod, "to save", csrf=csrf, action="save", hot_days=7, cold_days=60)
        client.form(prod, "to reset", csrf=csrf, action="reset")
        client.form(prod, "to set a tier", csrf=csrf, action="set-tier", uri=notes.directory / "cold")
        client.form(prod, "to clear the tier", csrf=csrf, action="clear-tier")
        client.form("/runs", csrf=csrf)
        client.form(f"{prod}/runs", csrf=csrf, agreed="true")
        client.form("/sign-out", csrf=csrf)


def monitoring(notes):
    notes.prod()
    token = admin_token(notes)
    limits = "--grace 1d --jobs 1 --max-rewrite-bytes 1GB --timeout 1h --delete-rate 1000"
    for flags in [f"--sweep-at 23:30 {limits}", "--demo"]:
        with notes.program.serve(token, flags) as server:
            notes.add(f"lake serve --listen 127.0.0.1:0 {flags}", shape(server.report))
            client = Client(notes, server)
            client.send("GET /healthz")
            metrics = client.send("GET /metrics", Authorization=f"Bearer {token}")
            if flags == "--demo":
                client.api("POST runs", case="in a demo")
        notes.add("lake serve, after SIGTERM", {f"exits {server.process.returncode}"})
    series = [(family, sample) for family in text_string_to_metric_families(metrics) for sample in family.samples]
    notes.add(
        "metrics", {f"{family.type} {sample.name} by {label}" for family, sample in series for label in sample.labels}
    )
    notes.lake("serve --sweep-at 25:00")


def api_actions(notes):
    """The routes of rules, holds, erasures, undo and the brake, and the pages that show those."""
    lake, prod = notes.program, "environments/prod"
    events = f"{prod}/datasets/events"
    notes.table("db/events.lance", [0], [98], [99])
    notes.table("db/braked.lance", [99])
    notes.prod("events", "braked")
    lake("sweep")
    notes.table("db/braked.lance", list(range(-200, 0)))
    lake("sweep --dataset prod/braked", code=1)

    with lake.serve(admin_token(notes)) as server:
        client = Client(notes, server)
        call = client.api
        call(f"GET {prod}/datasets?search=b&state=braked&sort=size")
        call(f"GET {events}/sizes")
        call(f"POST {events}/undo", {"run": 1})
        call(f"POST {events}/undo?confirm=true", {"run": 1})
        for target in [prod, events]:
            call(f"PUT {target}/rules/first?confirm=true", {"where": "id = 1", "keep_days": 365})
            call(f"GET {target}/rules")
            call(f"DELETE {target}/rules/first?confirm=true")
        call(f"PUT {prod}/retention?confirm=true", {"keep_days": 40, "max_bytes": 50_000_000_000})
        stale = {"Authorization": f"Bearer {server.token}", "If-Match": '"stale"'}
        client.send(f"DELETE /api/v1/{prod}/retention", case="with a stale ETag", **stale)

        call("POST holds", {"scope": "prod/events", "reason": "Case", "where": "id = 3"})
        call("DELETE holds?scope=prod/events&id=1")
        request = {"scope": "prod/events", "column": "id", "values": ["980"], "within_days": 14, "reference": "R1"}
        call("POST erasures", request)
        call("POST erasures?confirm=true", request)
        call("GET erasures?environment=prod&kind=forget&state=open")
        call("GET erasures/1")
        for records in ["runs", "audit"]:
            call(f"GET {records}?dataset=prod/events&actor=ada&since=2000-01-01&until=2200-01-01&format=csv")

        client.form("/sign-in", token=server.token)
        for path in ["/runs/1", "/erasures", "/erasures/1"]:
            client.send(f"GET {path}")
            client.send(f"GET /{prod}{path}")
        call(f"DELETE {prod}/datasets/braked/brake")
        call(f"DELETE {prod}/datasets/braked/brake?confirm=true")
        client.wait_for_sweep()
