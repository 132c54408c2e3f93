"""A catalog and its tables in every state that lake leaves behind, for a release to write and a later binary to open.

Nothing here depends on the date. Rows are from the year 2000, and sweeps are told with `--now` that it still is. Rows
that must outlive a purge, which goes by the real clock, are from FAR_DAY.
"""

from datetime import UTC, datetime, timedelta

import lance
import rows

START = datetime(2000, 1, 1, tzinfo=UTC)
FAR_DAY = 60_000
# On day 40, with 7 hot days and 30 cold, days 0 to 9 are due and days 10 to 32 belong in the cold tier.
WRITTEN_ON = 40
ONE_VERSION = {"LAKE_LANCE_RETAIN_VERSIONS": "1"}
# These reports come from the catalog alone, or from the tables' histories, so they are the same at any later time.
REPORTS = ["env list", "env show prod", "env show legal", "hold list", "token list", "audit --limit 1000", "runs"]


class Store:
    """`root` is a bucket or a directory. `notes` has a token's secret, and what the release reported at the end."""

    def __init__(self, lake, root, notes=None):
        self.lake, self.root, self.notes = lake, root, notes

    def uri(self, name):
        return f"{self.root}/tables/{name}.lance"

    def dataset(self, name):
        return lance.dataset(self.uri(name))

    def has_days(self, name, days):
        """Whether the table has exactly the rows of these days, with all their values."""
        return rows.read(self.uri(name)).equals(rows.table(rows.of_days(days), START))

    def sweep(self, dataset, day=WRITTEN_ON, flags="", **env):
        now = (START + timedelta(days=day)).date()
        (report,) = self.lake(f"sweep --dataset {dataset} --now {now} {flags}", **env)["datasets"]
        return report

    def add(self, dataset, *fragments):
        uri = self.uri(dataset.partition("/")[2])
        rows.append(uri, START, *fragments).create_scalar_index("id", "BTREE")
        self.lake(f"dataset register {dataset} {uri} --time-column ts --yes")

    def write(self):
        lake = self.lake
        lake("env create meta --system")
        for name in ["prod", "legal"]:
            lake(f"env create {name}")
            lake(f"retention set {name} --hot-days 7 --cold-days 30")
        lake("env set prod --grace 3d")
        lake(f"env cold-tier set prod {self.root}/cold --yes")

        self.add("prod/tiered", [15], [25], [39])
        assert self.sweep("prod/tiered")["fragments_moved"] == 2

        self.add("prod/held", [0], [39])
        lake("hold add prod/held --reason 'Case 114'")
        self.add("legal/contracts", [0], [39])
        lake("hold add legal --reason Audit")

        for name in ["undone", "expired"]:
            self.add(f"prod/{name}", [0], [1, 39])
            assert self.sweep(f"prod/{name}")["rows_expired"] == 2 * rows.PER_DAY
            rows.append(self.uri(name), START, [40])
        lake("undo prod/undone --yes")

        # The grace period leaves both erasures half done: the scrub is committed, and the older versions are there.
        self.add("prod/purged", [0], [1, FAR_DAY])
        lake("purge prod/purged --yes", code=1)
        self.add("prod/erasing", [0], [1, FAR_DAY])
        lake("retention set prod/erasing --hot-days 20 --cold-days 20 --erase-after-days 5 --yes")
        self.sweep("prod/erasing")

        for name in ["found", "unregistered"]:
            rows.append(f"{self.root}/followed/{name}.lance", START, [39])
        lake(f"dataset discover prod {self.root}/followed --time-column epoch --time-unit s --yes")
        lake("dataset unregister prod/unregistered")

        tokens = {"ada": "--role admin", "bob": "--role viewer --env legal", "eve": "--role admin"}
        secrets = {name: lake(f"token create {name} {flags}")["token"] for name, flags in tokens.items()}
        lake("token revoke eve")
        with lake.serve(secrets["ada"]) as server:
            totals = server.api("environments")
        reports = {line: lake(line) for line in REPORTS}
        self.notes = {"secrets": secrets, "reports": reports, "totals": totals}
