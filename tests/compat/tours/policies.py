"""Rules, holds with a filter, a dataset's own settings, and the policy file."""

POLICY = """
[env.prod]
keep = "30d"
hot = "7d"
grace = "3d"
erase_within = "60d"
max_bytes = "50GB"
cold_tier = "cold"

[[env.prod.rules]]
name = "first"
where = "id = 1"
keep = "365d"

[[env.prod.tables]]
path = "db"
exclude = ["tmp*"]
time_column = ["created_at", "ts"]

[[env.prod.tables]]
path = "db"
match = "logs"
time_column = "epoch"
time_unit = "s"
keep = "14d"
refresh_indices = false
options = { oldest_lance = "14" }

[[env.prod.tables]]
path = "db"
match = "ignored"
ignore = true

[[env.prod.tables]]
path = "memory.lance"
name = "cache"
expires_column = "epoch"
expires_unit = "s"
separate = true

[env.meta]
system = true
"""


def rules(notes):
    lake = notes.lake
    notes.table("db/events.lance", [0], [80], [99])
    notes.prod("events")
    (notes.directory / "filter.txt").write_text("id = 2")

    lake("rule add prod first --where id=1 --keep 365d")
    lake("rule add prod/events second --where-from filter.txt --keep 3d")
    lake("rule add prod/events second --where-from filter.txt --keep 3d --yes")
    lake("rule add prod/events third --where unknown=1 --keep 3d --yes")
    lake("rule list")
    lake("hold add prod/events --where id=3 --reason Case")
    lake("hold add prod --where-from filter.txt --reason Audit")
    hold = lake("hold list")["holds"][0]
    lake("retention set prod/events --keep 40d --max-bytes 50GB --yes")
    lake("explain prod/events")
    lake("sweep")
    lake("status prod/events")
    lake("dataset show prod/events")
    lake(f"hold release prod --id {hold['id']}")
    lake("rule remove prod first")
    lake("rule remove prod first --yes")
    lake("audit")


def dataset_settings(notes):
    lake = notes.lake
    for name in ["memory", "db/events", "db/tmp"]:
        notes.table(f"{name}.lance", [0, 99])
    notes.prod()

    expiry = "--expires-column epoch --expires-unit s"
    options = "--oldest-lance 14 --shift-row-offsets true --compact-unattended true"
    lake(f"dataset register prod/memory memory.lance {expiry} --grace 1d {options} --yes")
    lake("dataset set prod/memory --no-expires-column")
    lake(f"dataset set prod/memory {expiry} --grace inherit {options} --yes")
    lake("dataset discover prod db --time-column ts --dry-run")
    lake("dataset discover prod db --time-column ts --exclude tmp --no-follow --yes")


def policy_file(notes):
    lake = notes.lake
    for name in ["memory", "db/events", "db/logs", "db/ignored", "db/tmp"]:
        notes.table(f"{name}.lance", [0], [99])
    (notes.directory / "lake.toml").write_text(POLICY)
    (notes.directory / "wrong.toml").write_text('[env.prod]\nkepe = "30d"\n')

    lake("estimate db --keep 30d")
    lake("estimate db/logs.lance --keep 30d --time-column epoch --time-unit s --grace 1d")
    lake("plan wrong.toml")
    lake("plan lake.toml --check")
    lake("apply lake.toml")
    lake("apply lake.toml --max-rows-due 1 --yes")
    lake("apply lake.toml --max-rows-due 1000 --yes")
    lake("plan --check")
    lake("export --env prod")
    lake("env show prod")
    lake("audit --limit 1")
