"""The Node package as `npm pack` makes it, and applications on lancedb's Node clients after sweeps."""

import json
import subprocess
import time
from functools import cache
from pathlib import Path

import pytest
from clocks import ahead
from node_projects import NEWEST, PACKAGE, Project, pack

# The twin gets the same writes and the application's own delete, and lake never sees it.
MATRIX = """
import { writeFileSync } from "node:fs";
const vector = (id) => Array.from({ length: 16 }, (_, at) => Math.sin(id * (at + 1)));
const rows = (from, to) => Array.from({ length: to - from }, (_, at) => from + at)
  .map((id) => ({ id, text: `word${id}x`, vector: vector(id) }));
const [db, twins] = [await lancedb.connect("./db"), await lancedb.connect("./twin")];
const tables = [await db.createTable("t", rows(0, 300)), await twins.createTable("t", rows(0, 300))];
const isOld = !tables[0].display;
const each = async (work) => { for (const table of tables) await work(table); };
await each((table) => table.add(rows(300, 400)));
const cutoff = Date.now() + 1;
await new Promise((resolve) => setTimeout(resolve, 20));
await each(async (table) => {
  await table.add(rows(400, 800));
  if (isOld) {
    await table.createIndex({ type: "ivf_pq", column: "vector", num_partitions: 2, num_sub_vectors: 2 });
    await table.createScalarIndex("id", true);
  } else {
    await table.createIndex("vector", { config: lancedb.Index.ivfPq({ numPartitions: 2, numSubVectors: 2 }) });
    await table.createIndex("id");
    await table.createIndex("text", { config: lancedb.Index.fts() });
  }
  for (let from = 800; from < 840; from += 10) await table.add(rows(from, from + 10));
});

const estimate = await lake.estimate(db, { keep: "30d" });
assert.equal(estimate.tables[0].age_by, "written");
writeFileSync("lake.toml", estimate.policy_file);
await lake.apply("lake.toml", { yes: true });
const swept = await lake.sweep(db, { grace: "0s" });

Object.assign(process.env, AHEAD);
const expired = await lake.sweep(db, { grace: "0s", now: new Date(cutoff + 30 * 86400e3) });
assert.deepEqual([swept, expired].map((report) => report.datasets[0].rows_expired), [0, 400]);
await tables[1].delete("id < 400");

const ids = (found) => found.map((row) => row.id).sort((a, b) => a - b);
async function observe(connection) {
  const table = await connection.openTable("t");
  const all = async (query) => ids(await (isOld ? query.execute() : query.toArray()));
  const where = (filter) => all((isOld ? table.filter(filter) : table.query().where(filter)).limit(1000));
  const nearest = (id) => all(table.search(vector(id)).refineFactor(100).limit(1));
  const seen = [await where("id >= 0"), await where("id = 5"), await where("id = 835")];
  // An old client may miss the nearest row among deleted ones, so the twin is no yardstick here.
  if (connection === db) assert.deepEqual([await nearest(500), await nearest(835)], [[500], [835]]);
  // lancedb 0.15 fills a text search's limit with any unindexed rows, which score 0.
  const matching = async (word) => ids((await table.search(word, "fts").toArray()).filter((row) => row._score > 0));
  if (!isOld) assert.deepEqual([await matching("word5x"), await matching("word500x")], [[], [500]]);
  await table.add(rows(900, 901));
  await table.delete("id = 500");
  await (isOld ? table.compactFiles() : table.optimize());
  return [...seen, await table.countRows(), await nearest(900), await where("id = 835")];
}
assert.deepEqual(await observe(db), await observe(twins));
"""

COMMANDS = """
import { writeFileSync } from "node:fs";
const db = await lancedb.connect("./my db");
const table = await db.createTable("t", [{ user: "ada" }, { user: "--yes" }]);
writeFileSync("lake.toml", '[env.prod]\\n[[env.prod.tables]]\\npath = "my db"\\nage_by = "written"\\n');
assert.ok((await lake.plan()).changes.length > 0);
await assert.rejects(lake.apply(), (error) => error instanceof lake.NeedsConfirmation && "changes" in error.report);
await lake.apply("lake.toml", { yes: true });
await assert.rejects(lake.sweep(db, { dryrun: true }), lake.UsageError);
await assert.rejects(lake.status("./elsewhere"), /no dataset is registered/);
await assert.rejects(lake.forget(table, "user", [2 ** 60]), lake.UsageError);
await assert.rejects(lake.maintain({ uri: "s3://bucket/db" }), /storageOptions/);
await table.add([{ user: "bo" }]);
assert.equal((await lake.rollback(table, 1, { yes: true })).rows, 2);
assert.equal((await lake.forget(table, "user", "--yes", { yes: true })).rows_deleted, 1);
assert.equal((await lake.status(table)).datasets[0].rows, 1);
assert.equal((await lake.history("prod/t", { fold: false })).versions[0].operation, "forget");
assert.equal((await lake.repair(db)).rows_lost, 0);
assert.deepEqual((await lake.verify(table)).problems, []);
assert.equal((await lake.maintain(db, { dryRun: true })).tables.length, 1);
"""

WATCH = """
(async () => {
  const [db, events] = [await lancedb.connect("./db"), []];
  const watcher = await lake.watch(db, { onEvent: (event) => events.push(event.event) });
  const table = await db.createTable("t", [{ id: 0 }]);
  const nested = await watcher.paused(() => watcher.paused(async () => {
    for (let id = 1; id < 150; id++) await table.add([{ id }]);
    return events.includes("worked");
  }));
  assert.equal(nested, false);
  for (let id = 150; !events.includes("worked"); id++) {
    await table.add([{ id }]);
    await new Promise((resolve) => setTimeout(resolve, 30));
  }
  assert.ok((await watcher.stop()).fragments_compacted > 0 && !watcher.isRunning);
  await assert.rejects(lake.watch("./db", { grace: "soon" }), lake.UsageError);
})();
"""

TYPED = """
import * as lancedb from "@lancedb/lancedb";
import { sweep, watch } from "lance-lake";

export async function nightly(db: lancedb.Connection): Promise<number> {
  const watcher = await watch(db);
  // @ts-expect-error There is no such option.
  await sweep(db, { dry: true });
  return watcher.paused(async () => (await sweep(await db.openTable("t"))).datasets[0].rows_expired);
}
"""


@pytest.fixture(scope="module")
def project_of(tmp_path_factory):
    tarballs = pack(tmp_path_factory.mktemp("npm") / "packed")
    return cache(lambda client: Project(tmp_path_factory.mktemp("project"), client, tarballs))


@pytest.fixture
def project(project_of):
    return project_of(NEWEST)


def test_an_application_goes_from_an_estimate_to_a_sweep_and_sees_what_its_twin_does(project_of, node_client, tmp_path):
    project_of(node_client).run(f"const AHEAD = {json.dumps(ahead(31))};{MATRIX}", tmp_path)


def test_each_command_works_from_a_module(project, tmp_path):
    project.run(COMMANDS, tmp_path)


def test_a_watcher_can_be_paused_from_commonjs(project, tmp_path):
    project.run(WATCH, tmp_path, "cjs")


@pytest.mark.parametrize("ending", ["", "process.kill(process.pid, 'SIGKILL');"], ids=["return", "kill"])
def test_a_watcher_neither_keeps_its_process_alive_nor_outlives_it(project, tmp_path, ending):
    process = project.start(f"console.log((await lake.watch('./db')).pid); {ending}", tmp_path)
    status = Path("/proc", process.communicate(timeout=60)[0].strip(), "status")
    deadline = time.monotonic() + 30
    while status.exists() and "zombie" not in status.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_npx_runs_the_command_and_the_types_fit_lancedbs(project):
    def npx(*arguments):
        return subprocess.run(["npx", "--no", "--", "lake", *arguments], cwd=project.directory, capture_output=True)

    assert npx("--version").stdout.startswith(b"lake ") and npx("--no-such-flag").returncode == 2
    for name in ("typed.mts", "typed.cts"):
        (project.directory / name).write_text(TYPED)
    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "node16", "--target", "es2022"]
    subprocess.run(
        [PACKAGE / "node_modules/.bin/tsc", *options, "typed.mts", "typed.cts"], cwd=project.directory, check=True
    )
