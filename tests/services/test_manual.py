"""Follows the manual as a reader would, with the commands that its Markdown has, and checks what it claims."""

import json
import os
import pty
import re
import signal
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import clocks
import lance
import lancedb
import pyarrow as pa
import pytest
import servers

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
EVENTS = "data/lancedb/events.lance"


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [text for language, text in found if language in languages]


class Reader:
    """Types a page's blocks of commands in their order, at a terminal, and answers each question with yes."""

    def __init__(self, directory):
        (directory / "bin").mkdir()
        (directory / "bin/lake").symlink_to(Path(os.environ["LAKE_BIN"]))
        self.variables = {"LAKE_HOME": str(directory / "home"), "PATH": f"{directory}/bin:{os.environ['PATH']}"}
        self.unread = []

    def open(self, page, replacing=None):
        """Saves the page's policy file. `replacing` gives local stand-ins for its buckets and servers."""

        def local(text):
            for theirs, ours in (replacing or {}).items():
                text = text.replace(theirs, ours)
            return text

        self.unread = [local(text) for text in blocks(DOCS / page, "sh", "console")]
        for policy in blocks(DOCS / page, "toml"):
            Path("lake.toml").write_text(local(policy))

    def environment(self, **more):
        return {name: value for name, value in os.environ.items() if not name.startswith("LAKE_")} | (
            self.variables | more
        )

    def run(self, script, code=0, **variables):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n" * 5)
        command = ["bash", "-ec", f"exec >.output\n{script}\nenv -0 >.exported"]
        with subprocess.Popen(command, env=self.environment(**variables), stdin=terminal, stderr=terminal) as shell:
            os.close(terminal)
            screen = b""
            # Reading fails once the last process has left the terminal.
            with open(keyboard, "rb", buffering=0) as display, suppress(OSError):
                while more := display.read(4096):
                    screen += more
        output = Path(".output").read_text()
        assert shell.returncode == code, script + output + screen.decode()
        for name in re.findall(r"^export (\w+)", script, re.M):
            self.variables[name] = re.search(f"(?:^|\0){name}=([^\0]*)", Path(".exported").read_text())[1]
        return output

    def type(self, code=0):
        """Runs the next block. If it shows output, lake must print those lines, apart from their times and sizes."""
        block = self.unread.pop(0)
        if not block.startswith("$ "):
            return self.run(block, code)
        command, *shown = block[2:].splitlines()
        output = self.run(command, code)

        def steady(line):
            return re.sub(r"[\d-]+ [\d:]+ UTC|[\d.]+ [kM]B", "", line).split()

        for line in shown:
            assert line == "…" or steady(line) in map(steady, output.splitlines()), output
        return output

    @contextmanager
    def leave_running(self, block):
        """Starts the last command of a block, and ends it with Ctrl-C. Gives the output of those before it."""
        *before, last = block.splitlines()
        output = self.run("\n".join(before))
        with subprocess.Popen(["bash", "-c", f"exec {last}"], env=self.environment()) as process:
            try:
                yield output
            finally:
                process.send_signal(signal.SIGINT)
        assert process.returncode == 0

    def report(self, command):
        return json.loads(self.run(f"lake {command} --json"))

    def has_the_tutorials_dataset(self):
        write(EVENTS, range(60))
        self.open("tutorial.md")
        self.run("lake apply lake.toml")


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader = Reader(tmp_path)
    yield reader
    assert reader.unread == [], "the page has commands that the test did not run"


def ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def write(uri, ages, mode="create", **columns):
    """100 users' rows for each age in days, with a fragment for each age. `columns` are functions of the user."""
    rows = [
        {"user_id": user, "age": age, "created_at": ago(age + 0.5)} | {name: of(user) for name, of in columns.items()}
        for age in ages
        for user in range(100)
    ]
    lance.write_dataset(pa.Table.from_pylist(rows), uri, mode=mode, max_rows_per_file=100)


def values(column, uri=EVENTS):
    return sorted(lance.dataset(uri).to_table(columns=[column])[column].to_pylist())


def count(where=None, uri=EVENTS):
    return lance.dataset(uri).count_rows(where)


def stored(directory="data"):
    return [path.read_bytes() for path in sorted(Path(directory).rglob("*")) if path.is_file()]


def eventually(is_so):
    deadline = time.monotonic() + 60
    while True:
        with suppress(OSError):
            if is_so():
                return True
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)


def make_the_tutorials_table():
    (program,) = blocks(DOCS / "tutorial.md", "python")
    exec(program, {})


def test_the_first_screen_of_the_readme_estimates_and_writes_nothing(reader):
    make_the_tutorials_table()
    before = stored()
    first_screen = "\n".join((ROOT / "README.md").read_text().splitlines()[:24])
    reader.unread = blocks(ROOT / "README.md", "console")
    assert reader.unread[0] in first_screen
    reader.type()
    assert stored() == before and not Path("home").exists()


def test_the_table_that_the_readme_says_is_refused_is_refused_and_left_as_it_is(reader):
    options = {"new_table_enable_stable_row_ids": "true"}
    table = lancedb.connect("data").create_table("t", [{"id": 1}], storage_options=options)
    table.create_index("id", config=lancedb.index.BTree())
    before = stored()
    reader.run("lake env create prod")
    for command in "estimate data", "maintain data", "dataset register prod/t data/t.lance":
        assert "needs a newer lake" in reader.run(f"lake {command} 2>&1", code=1)
    reader.run("lake verify ./data && lake history ./data/t.lance")
    assert stored() == before


def test_the_tutorial_expires_half_the_rows_gets_them_back_and_serves_the_page(reader):
    address = f"127.0.0.1:{servers.free_port()}"
    reader.open("tutorial.md", {"lake serve": f"lake serve --listen {address}"})
    reader.type()
    make_the_tutorials_table()
    size = sum(map(len, stored()))
    reader.type()
    reader.type()
    assert count() == 6000
    assert "keep 30d (from prod)" in reader.type()
    assert count() == 3000 and min(values("created_at")) > ago(30)
    assert sum(map(len, stored())) >= size
    assert "grace period" in reader.type()
    reader.type()
    assert count() == 6000
    reader.type()
    assert reader.report("plan lake.toml --check")["changes"] == []
    with reader.leave_running(reader.unread.pop()) as output:
        token = max(output.split(), key=len)
        request = urllib.request.Request(
            f"http://{address}/api/v1/environments/prod/retention", headers={"Authorization": f"Bearer {token}"}
        )
        assert eventually(lambda: json.load(urllib.request.urlopen(request))["cold_days"] == 90)
    assert Path("catalog/catalog.db").exists() and not Path("home").exists()


def test_a_huge_folder_shrinks_and_stays_compact_with_every_row(reader):
    make_the_tutorials_table()
    size = sum(map(len, stored()))
    reader.open("recipes/huge-folder.md")
    assert "Manifests" in reader.type()
    reader.type()
    assert (count(), len(lance.dataset(EVENTS).versions())) == (6000, 1)
    assert sum(map(len, stored())) < size / 2
    with reader.leave_running(reader.unread.pop()):
        assert eventually(keeps_compact(EVENTS))
    assert count("user_id >= 0") == 6000


def keeps_compact(uri):
    """A check that commits a row each time, and passes once something has merged the fragments that this made."""
    row = lance.dataset(uri).head(1)
    row = row.set_column(0, "user_id", pa.array([-1]))
    fragments = [0]

    def append():
        for _ in range(5):
            fragments.append(len(lance.write_dataset(row, uri, mode="append").get_fragments()))
        return fragments[-1] < max(fragments)

    return append


def test_a_table_that_will_not_open_is_repaired_with_every_row(reader):
    write(EVENTS, [1])
    earlier = set(Path(EVENTS, "_versions").glob("*.manifest"))
    write(EVENTS, [0], "append")
    (newest,) = set(Path(EVENTS, "_versions").glob("*.manifest")) - earlier
    newest.write_bytes(b"")
    os.utime(newest, (time.time() - 600,) * 2)
    with pytest.raises(ValueError, match=r"Invalid range 0\.\.0"):
        lance.dataset(EVENTS)
    reader.open("recipes/table-will-not-open.md")
    assert newest.name in reader.type(code=1)
    reader.type()
    assert values("age") == [0] * 100 + [1] * 100


def test_an_agents_memories_expire_and_its_abandoned_sessions_go(reader):
    memory, session = "data/lancedb/memory.lance", "data/lancedb/session_42.lance"
    write(memory, [1, 40], expires_at={0: ago(1), 1: ago(-100)}.get)
    write(session, [0])
    reader.open("recipes/agent-memory.md")
    reader.type()
    assert values("user_id", memory) == [1, *range(1, 100)]
    for days, left in (13, 100), (15, 0):
        reader.run("lake sweep agents", **clocks.ahead(days))
        assert count(uri=session) == left
    reader.run("lake sweep agents", **clocks.ahead(23))
    assert lancedb.connect("data/lancedb").list_tables().tables == ["memory"]


def test_a_store_with_no_time_column_loses_its_rows_90_days_after_they_were_written(reader):
    chunks = "data/lancedb/chunks.lance"
    lance.write_dataset(pa.table({"text": ["a", "b"]}), chunks)
    reader.open("recipes/no-time-column.md")
    reader.type()
    assert count(uri=chunks) == 2
    # After so long a gap the brake needs a yes, which a given time is.
    for days, left in (89, 2), (91, 0):
        reader.run('lake sweep rag --now "$(date -u +%FT%TZ)"', **clocks.ahead(days))
        assert count(uri=chunks) == left


def test_each_tenants_rows_live_as_long_as_its_plan_or_the_longest_rule_says(reader):
    def plan(user):
        return ["free", "paid", "trial"][user % 3]

    def days(user):
        return 365 if user < 3 else {"free": 14, "paid": 90}.get(plan(user), 30)

    ages = [13, 14, 29, 30, 89, 90, 364, 365]
    write(EVENTS, ages, plan=plan, level=lambda user: "error" if user < 3 else "info")
    reader.open("recipes/tenants.md")
    reader.type()
    left = sorted((row["age"], row["user_id"]) for row in lance.dataset(EVENTS).to_table().to_pylist())
    assert left == [(age, user) for age in ages for user in range(100) if age < days(user)]
    assert reader.report("retention get prod/events")["max_bytes"] == 50 * 10**9


def test_a_hold_keeps_a_table_or_some_rows_until_its_release(reader):
    reader.has_the_tutorials_dataset()
    reader.open("recipes/legal-hold.md")
    for rows, tags in (6000, 1), (6000, 1), (3030, 0), (3000, 0):
        output = reader.type()
        reader.run("lake sweep prod")
        assert (count(), len(lance.dataset(EVENTS).tags.list())) == (rows, tags)
        assert count("user_id = 42") == (60 if rows > 3000 else 30)
    assert "Case 2026-114" in output and "Case 2026-115" in output


def test_a_forgotten_person_is_in_no_file_and_everyone_else_stays(reader):
    chats = "data/lancedb/chats.lance"
    for uri in EVENTS, chats:
        write(uri, [0, 400], note=lambda user: "a-private-note" if user == 42 else "other")
    reader.open("recipes/forget.md")
    reader.type()
    reader.type()
    assert count("user_id = 42") == count("user_id = 42", chats) == 0
    assert any(b"a-private-note" in content for content in stored())
    reader.type()
    assert not any(b"a-private-note" in content for content in stored())
    assert count() == count(uri=chats) == 198
    receipt = reader.type()
    assert "done" in receipt and "DSR-2041" in receipt


def test_old_data_moves_to_a_bucket_and_comes_back(reader, bucket, minio):
    def cold_fragments():
        fragments = lance.dataset(EVENTS).get_fragments()
        return [one for one in fragments if one.metadata.files[0].base_id is not None]

    reader.has_the_tutorials_dataset()
    ages = values("age")
    reader.open("recipes/cold-tier.md", {"s3://lake-cold": bucket})
    reader.type()
    assert sorted(age for one in cold_fragments() for age in one.to_table()["age"].to_pylist()) == ages[700:]
    assert servers.client("s3", minio).list_objects_v2(Bucket=bucket[5:], Prefix="prod/")["KeyCount"] > 0
    assert values("age") == ages
    reader.type()
    assert (cold_fragments(), values("age")) == ([], ages)


def test_an_expiry_is_undone_and_a_delete_is_rolled_back(reader):
    reader.has_the_tutorials_dataset()
    reader.run("lake sweep prod")
    write(EVENTS, [0], "append")
    assert count() == 3100
    reader.open("recipes/undo.md")
    reader.type()
    reader.run("lake sweep prod")
    assert count() == 6100

    os.rename("data", "earlier")
    reader.variables["LAKE_HOME"] += "-none"
    make_the_tutorials_table()
    lance.dataset(EVENTS).delete("user_id < 50")
    reader.type()
    reader.type()
    assert (count(), lance.dataset(EVENTS).version) == (6000, 62)


def arguments(manifest):
    return json.loads(re.search(r"args: (\[.*\])", (DOCS / "deploy" / manifest).read_text())[1])


def test_the_cronjobs_workers_sweep_each_table_once(reader, bucket, postgres):
    tables = [f"{bucket}/lancedb/{name}.lance" for name in "abc"]
    for uri in tables:
        write(uri, [1, 40])
    catalog = "postgres://lake@db.example.com/lake?sslmode=verify-full"
    reader.open("recipes/kubernetes.md", {"s3://lake": bucket, catalog: postgres.new_database()})
    reader.type()

    # There is no cluster, so this checks that the block makes what the manifest names, and then starts its workers.
    manifest = (DOCS / "deploy/cronjob.yaml").read_text()
    for_the_cluster = reader.unread.pop(0)
    for named, made in [
        (r"image: (\S+)", r"--tag \1 "),
        (r"serviceAccountName: (\S+)", r"create serviceaccount \1\n"),
        (r"secretKeyRef: \{ name: (\S+), key: (\S+) \}", r"secret generic \1 --from-literal=\2="),
    ]:
        assert re.search(named, manifest).expand(made) in for_the_cluster
    assert (ROOT / for_the_cluster.split()[-1]).read_text() == manifest
    command = ["lake", *(one.replace("$(JOB_NAME)", "lake-sweep-1") for one in arguments("cronjob.yaml"))]
    workers = [
        subprocess.Popen(command, env=reader.environment(), stdout=subprocess.PIPE)
        for _ in range(int(re.search(r"parallelism: (\d+)", manifest)[1]))
    ]
    reports = [json.loads(worker.communicate(timeout=120)[0]) for worker in workers]
    assert [worker.returncode for worker in workers] == [0] * 4
    assert sum(report["swept"] for report in reports) == len(tables)
    assert [values("age", uri) for uri in tables] == [[1] * 100] * 3
    reader.type()


def test_the_sidecar_keeps_its_volume_compact(reader):
    write(EVENTS, range(60))
    with reader.leave_running(" ".join(["lake", *arguments("sidecar.yaml")]).replace("/data", "data")):
        assert eventually(keeps_compact(EVENTS))
    assert count("user_id >= 0") == 6000


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves_and_every_page_is_linked():
    pages = {*ROOT.glob("*.md"), *DOCS.rglob("*.md")}
    linked, broken = set(), []
    for page in pages:
        for path, anchor in links(page):
            linked.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []
    assert set(DOCS.rglob("*.md")) - linked == set()


def test_the_readme_leads_to_ten_recipes_of_a_screen_each_by_their_titles():
    recipes = list((DOCS / "recipes").iterdir())
    assert len(recipes) == 10
    for recipe in recipes:
        lines = recipe.read_text().splitlines()
        assert f"[{lines[0].removeprefix('# ')}](docs/recipes/{recipe.name})" in (ROOT / "README.md").read_text()
        assert len(lines) <= 50, recipe


def test_the_users_part_has_at_most_14000_words():
    pages = [ROOT / "README.md", *DOCS.glob("*.md"), *DOCS.glob("recipes/*.md"), *DOCS.glob("reference/*.md")]
    assert sum(len(page.read_text().split()) for page in pages if page.name != "commands.md") <= 14_000
