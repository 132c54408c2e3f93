"""What runs with nobody at a terminal: the watcher, workers, and their alerts."""

import json
import os
import shutil

import lance
from hook import Hook
from program import until
from surface import shape

from .commands import ONE_VERSION


def watcher(notes):
    lake, program = notes.lake, notes.program
    notes.table("db/events.lance", [98], [99])
    options = "--oldest-lance 14 --shift-row-offsets true --compact-unattended true"
    lake("maintain db --dry-run")
    lake(f"maintain db {options}")

    notes.table("db/events.lance", [99])
    with program.watch("db --grace 0s", **ONE_VERSION) as watching:
        until(lambda: len(lance.dataset(notes.directory / "db/events.lance").versions()) == 1)
    notes.add("lake maintain db --watch --grace 0s, after SIGTERM", {f"exits {watching.code}"} | shape(watching.report))
    # Its standard input is closed from the start.
    line = "maintain db --watch --stop-when-stdin-closes"
    notes.add(f"lake {line}", {f"exits {program.run(line).returncode}"})

    notes.prod("events")
    with program.serve("", "--sweep-at never --maintain-every 5s") as server:
        notes.add("lake serve --listen 127.0.0.1:0 --maintain-every 5s", shape(server.report))


def workers(notes):
    lake, program = notes.lake, notes.program
    notes.table("db/events.lance", [99])
    notes.prod("events")
    lake("sweep --pass-name night --fail-if-stopped")
    lake("sweep --pass-name night --fail-if-stopped")
    line = "sweep --stop-when-stdin-closes"
    reading, writing = os.pipe()
    with open(reading), open(writing, "w"), program.start(f"{line} --json", stdin=reading) as process:
        report = json.loads(process.communicate(timeout=300)[0])
    notes.add(f"lake {line}, while it stays open", {f"exits {process.returncode}"} | shape(report))

    for name in ["LAKE_PING_URL", "LAKE_WEBHOOK_URL"]:
        lake("sweep", **{name: "no url"})
    with Hook() as hook:
        program("sweep", **hook.env)
        notes.add("LAKE_PING_URL", {f"is requested {hook.pings} times after a sweep"})
        shutil.rmtree(notes.directory / "db/events.lance")
        program("sweep", code=1, **hook.env)
        notes.add("LAKE_PING_URL, after a failure too", {f"has been requested {hook.pings} times"})
        notes.add("LAKE_WEBHOOK_URL", shape(hook.messages, "messages"))
