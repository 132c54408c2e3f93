"""Forgetting a person, and the lists of erasures, runs and changes."""

import lance


def forget(notes):
    lake = notes.lake
    for name in ["events", "held", "other"]:
        notes.table(f"db/{name}.lance", [98], [99])
    lance.dataset(notes.directory / "db/other.lance").drop_columns(["id"])
    notes.prod("events", "held", "other")
    (notes.directory / "values.json").write_text('["981"]')

    lake("forget prod --column id --value 980 --dry-run")
    lake("forget prod --column id --value 980")
    lake("forget prod/events --column id --values-from values.json --values-json --within 14d --reference R1 --yes")
    lake("erasures 1")
    notes.program("hold add prod/held --reason Case")
    lake("forget prod --column id --value 990 --yes")
    lake("sweep --grace 0s")
    lake("erasures 1")
    lake("erasures --kind forget --state blocked")
    lake("erasures 2 --waive Settled --yes")
    lake("erasures 9")
    lake("runs --kind forget")
    lake("audit --kind erasure")

    within = "--env prod --dataset prod/events --since 2000-01-01 --until 2200-01-01 --before 999"
    for command in ["erasures", "runs", "audit"]:
        lake(f"{command} {within} --all")
        lake(f"{command} --actor nobody-by-this-name --limit 1")
    for command in ["runs", "audit"]:
        done = notes.program.run(f"{command} --csv")
        columns = done.stdout.lstrip("\ufeff").splitlines()[0].split(",") if done.stdout else []
        notes.add(f"lake {command} --csv", {f"exits {done.returncode}", *(f"column {name}" for name in columns)})
