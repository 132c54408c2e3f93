"""What a store also has from the second release on. Each part has an environment or a directory of its own."""

from pathlib import Path

import lance
import rows
import serving
from clients import Application
from hook import Hook
from program import until
from store import FAR_DAY, ONE_VERSION, START, Store

REPORTS = ["rule list", "dataset list tenants", "dataset list filed", "env show tenants", "env show filed"]
POLICY = """
[env.filed]
keep = "30d"
grace = "2d"

[[env.filed.tables]]
path = "{root}/filed"
exclude = ["tmp*"]
time_column = ["created_at", "ts"]

[[env.filed.tables]]
path = "{root}/filed"
match = "free*"
keep = "14d"

[[env.filed.tables.rules]]
name = "ones"
where = "text LIKE '%1>'"
keep = "365d"
"""


class SecondStore(Store):
    def write(self):
        # The server maintains every dataset that it finds, so it goes before the others exist.
        self.write_served()
        self.write_rules()
        self.write_forgets()
        self.write_alert()
        policy = self.write_policy_file()
        self.write_watched()
        super().write()
        self.notes["reports"] |= {line: self.lake(line) for line in REPORTS}
        self.notes["policy"] = policy

    def add_environment(self, name):
        self.lake(f"env create {name}")
        self.lake(f"retention set {name} --hot-days 7 --cold-days 30")

    def write_served(self):
        """A server is killed between its sweeps, so its lease stays in the catalog."""
        self.add_environment("busy")
        rows.append(self.uri("served"), START, [0], *[[FAR_DAY]] * 10)
        self.lake(f"dataset register busy/served {self.uri('served')} --time-column ts --yes")
        with self.lake.start(f"{' '.join(serving.ARGUMENTS)} --sweep-at never --maintain-every 1s") as server:
            try:
                until(lambda: len(self.dataset("served").get_fragments()) == 2)
            finally:
                server.kill()

    def write_rules(self):
        lake = self.lake
        self.add_environment("tenants")
        self.add("tenants/ruled", [0], [20], [39])
        lake("rule add tenants ones --where \"text LIKE '%1>'\" --keep 90d --yes")
        lake("rule add tenants/ruled short --where 'id BETWEEN 200 AND 204 AND NOT id = 203' --keep 14d --yes")
        lake("hold add tenants/ruled --where 'id IN (2, 202)' --reason 'Case 115'")
        lake("hold add tenants --where \"ts = '2000-01-01 06:04'\" --reason 'Case 116'")
        lake("retention set tenants/ruled --max-bytes 50GB --yes")
        lake("dataset set tenants/ruled --grace 1d --oldest-lance 10 --compact-unattended true --yes")
        rows.append(self.uri("cache"), START, [39], [42])
        lake(f"dataset register tenants/cache {self.uri('cache')} --expires-column epoch --expires-unit s --yes")

    def write_forgets(self):
        """Both have deleted their rows and scrubbed nothing. A hold keeps one row of the second."""
        lake = self.lake
        self.add_environment("people")
        for name in ["chats", "orders"]:
            self.add(f"people/{name}", [38], [39])
        lake(f"forget people/chats --column text --value '{rows.text(391)}' --within 3650d --reference DSR-1 --yes")
        lake("hold add people/orders --where 'id = 392' --reason 'Case 117'")
        lake("forget people/orders --column id --value 391 --value 392 --within 3650d --reference DSR-2 --yes", code=1)

    def write_alert(self):
        """A webhook has been told that a dataset fails."""
        self.add_environment("alerted")
        self.add("alerted/failing", [39])
        self.dataset("failing").alter_columns({"path": "ts", "name": "renamed"})
        with Hook() as hook:
            self.lake("sweep --env alerted --now 2000-02-10", code=1, **hook.env)
        assert hook.kinds() == ["dataset_failing"]

    def write_policy_file(self):
        for name in ["paid", "free_a", "tmp_a"]:
            rows.append(f"{self.root}/filed/{name}.lance", START, [20, 39])
        policy = POLICY.format(root=self.root)
        Path(self.lake.directory, "lake.toml").write_text(policy)
        self.lake("apply lake.toml --yes")
        return policy

    def watched(self, name):
        return f"{self.root}/watched/{name}.lance"

    def write_watched(self):
        """A watcher has removed what it may of a swept table, a clone's source, and a table of an old writer."""
        rows.append(self.watched("swept"), START, [0], [39])
        self.lake(f"dataset register busy/swept {self.watched('swept')} --time-column ts --yes")
        self.sweep("busy/swept")
        rows.append(self.watched("source"), START, [0], [1], [2]).shallow_clone(self.watched("clone"), 1)
        with Application("0.25.3") as old:
            old.run("lancedb.connect(root).create_table('old', [{'id': 0}]); None", root=f"{self.root}/watched")
        lance.write_dataset([{"id": 1}], self.watched("old"), mode="append")

        with self.lake.watch(f"{self.root}/watched --grace 0s", **ONE_VERSION) as watching:
            until(lambda: self.versions("source") == [1, 3] and self.versions("old") == [2])
        assert watching.code == 0

    def versions(self, name):
        return [found["version"] for found in lance.dataset(self.watched(name)).versions()]
