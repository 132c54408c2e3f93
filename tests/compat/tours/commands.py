"""Every command with every flag, in states that fill each list and optional part of its report."""

import shutil

import lance

ONE_VERSION = {"LAKE_LANCE_RETAIN_VERSIONS": "1"}


def settings(notes):
    lake = notes.lake
    for name in ["db/events", "db/logs", "followed/clicks", "followed/views"]:
        notes.table(f"{name}.lance", [0, 99])
    lance.dataset(notes.directory / "followed/views.lance").drop_columns(["ts"])

    lake("env create prod")
    lake("env create meta --system")
    lake("env set prod --grace 3d")
    lake("retention get prod")
    lake("dataset register prod/logs db/logs.lance")
    lake("dataset register prod/events db/events.lance --time-column ts")
    lake("dataset register prod/events db/events.lance --time-column ts -y")
    lake("dataset register prod/logs db/logs.lance --time-column epoch --time-unit s --refresh-indices false --yes")
    lake("dataset set prod/logs --no-time-column")
    lake("dataset set prod/logs --time-column epoch --time-unit s")
    lake("dataset set prod/logs --time-column epoch --time-unit s --refresh-indices true --yes")
    lake("retention set prod/logs --hot-days 7 --cold-days 365")
    lake("retention set prod --hot-days 7 --cold-days 30")
    lake("retention set prod --hot-days 7 --cold-days 30 --yes")
    lake("retention set prod --erase-after-days 30 --yes")
    lake("retention get prod")
    lake("retention get prod/logs")
    lake("dataset discover prod followed")
    lake("dataset discover prod followed --time-column ts")
    lake("dataset discover prod followed --time-column ts --yes")
    lake("dataset discover prod followed --time-column epoch --time-unit s --yes")
    lake("env list")
    lake("env show prod")
    lake("dataset list")
    lake("dataset list prod")
    lake("dataset show prod/logs")
    lake("retention set prod --erase-after-days off")
    lake("retention clear prod")
    lake("retention clear prod/logs")
    lake("retention clear prod/logs --yes")

    lake("retention set meta --hot-days 1 --cold-days 2")
    lake("retention set prod --hot-days 9 --cold-days 3")
    lake("env show unknown")
    lake("dataset show prod/unknown")
    lake("dataset register prod/missing db/missing.lance")
    lake("dataset set prod/events --time-column unknown --yes")
    lake("env list --no-such-flag")

    lake("dataset discover prod followed --forget")
    lake("dataset unregister prod/logs")
    lake("audit --env prod --limit 1")
    lake("env delete prod --yes")
    lake("audit")


def tokens(notes):
    lake = notes.lake
    lake("env create prod")
    lake("token create ada --role admin")
    lake("token create bob --role viewer --env prod")
    lake("token create ada --role admin")
    lake("token list")
    lake("token revoke bob")
    lake("token revoke bob")
    lake("audit --limit 3")


def sweeps(notes):
    lake = notes.lake
    events = notes.table("db/events.lance", [0], [1, 90], [90], [90])
    events.create_scalar_index("id", "BTREE")
    events.tags.create("kept", 1)
    events.create_branch("trial", 2)
    notes.table("db/events.lance", *[[99]] * 10)
    for name in ["gone", "idle"]:
        notes.table(f"db/{name}.lance", [99])
    notes.prod("events", "gone", "idle")

    lake("status")
    lake("explain prod/events")
    lake("verify")
    lake("sweep --dry-run --now 2100-01-01")
    lake("sweep --now 2100-01-01")
    lake("sweep --env prod --grace 1d --jobs 1 --max-rewrite-bytes 1GB --timeout 1h --delete-rate 1000")
    lake("runs")
    lake("sweep --dataset prod/events --grace 0s", **ONE_VERSION)
    lake("runs --limit 5")
    lake("status prod/events")

    (notes.directory / "db/events.lance/data/orphan.lance").write_bytes(b"no version names this")
    lake("verify prod/events --overdue-after 8d")
    lake("explain prod/events")

    notes.table("db/idle.lance", list(range(-200, 0)))
    lake("sweep --dataset prod/idle")
    shutil.rmtree(notes.directory / "db/gone.lance")
    lake("sweep --dataset prod/gone")
    lake("status prod")
    lake("runs")
    lake("explain prod/unknown")


def cold_tier(notes):
    lake = notes.lake
    for name in ["events", "logs"]:
        notes.table(f"db/{name}.lance", [80], [99])
    notes.prod("events", "logs")

    lake("env cold-tier set prod cold")
    lake("env cold-tier set prod cold --yes")
    lake("sweep")
    lake("status")
    lake("dataset unregister prod/events")
    lake("env delete prod --yes")
    lake("dataset unregister prod/events --force")
    (notes.directory / "db/events.lance").rename(notes.directory / "db/renamed.lance")
    lake("dataset register prod/renamed db/renamed.lance --time-column ts --yes")
    lake("status prod/renamed")
    lake("sweep --dataset prod/renamed")
    lake("dataset adopt prod/renamed")
    lake("dataset recall prod/renamed")
    lake("env cold-tier clear prod")
    lake("env delete prod --force --yes")
    lake("audit")


def safety(notes):
    lake = notes.lake
    notes.table("db/events.lance", [0], [1, 99]).create_scalar_index("id", "BTREE")
    notes.table("db/gone.lance", [99])
    notes.prod("events", "gone")

    lake("undo prod/events --yes")
    lake("hold add prod/events --reason Case")
    lake("sweep")
    lake("explain prod/events")
    lake("status prod/events")
    lake("purge prod/events --yes")
    lake("dataset unregister prod/events")
    lake("hold list")
    lake("hold release prod/events")

    run = lake("sweep --dataset prod/events")["run_id"]
    lance.dataset(notes.directory / "db/events.lance").add_columns({"twice": "id * 2"})
    lake("undo prod/events --dry-run")
    lake("undo prod/events")
    lake(f"undo prod/events --run {run} --yes")
    lake("runs")

    lake("purge prod/events --dry-run")
    lake("purge prod/events")
    lake("purge prod/events --yes")
    lake("purge prod/events --grace 0s --yes")
    notes.table("db/gone.lance", [0])
    lake("retention set prod/gone --hot-days 7 --cold-days 30 --erase-after-days 1 --yes")
    lake("sweep --dataset prod/gone --grace 0s")

    shutil.rmtree(notes.directory / "db/gone.lance")
    lake("hold add prod --reason Audit")
    lake("hold list prod")
    lake("env show prod")
    lake("env list")
    lake("hold release prod")
    lake("audit")


def maintain(notes):
    lake = notes.lake
    notes.table("events.lance", *[[99]] * 12)
    lake("maintain events.lance --dry-run")
    lake("maintain events.lance")
    lake("maintain events.lance --grace 1d --delete-rate 1000")
    lake("maintain events.lance --yes -vv")
    lance.dataset(notes.directory / "events.lance").update_config({"lance.auto_cleanup.interval": "1000"})
    lake("maintain events.lance --dry-run --verbose")
    lake("maintain missing.lance")
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"]:
        lake(f"completions {shell}")
    for line in ["--version", "-V", "--help", "help sweep", "maintain events.lance --yes", "maintain missing.lance"]:
        notes.add(f"lake {line}, with no --json", {f"exits {notes.program.run(line).returncode}"})


def catalog_copy(notes):
    notes.prod()
    notes.lake("catalog copy")
    url = notes.postgres.new_database()
    notes.lake("catalog copy", LAKE_CATALOG_URL=url)
    notes.lake("catalog copy", LAKE_CATALOG_URL=url)
    notes.lake("catalog copy home/catalog.db", LAKE_CATALOG_URL=notes.postgres.new_database())


def demo(notes):
    notes.lake("demo --dir demo")
    notes.lake("demo --dir demo")
