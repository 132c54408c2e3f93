"""Runs a tour's commands, and keeps the facts of each."""

import json
from datetime import UTC, datetime, timedelta

import rows
from surface import shape


class Notes:
    def __init__(self, program, postgres, added_flags):
        self.added_flags = added_flags
        self.program = program
        self.postgres = postgres
        self.directory = program.directory
        self.surface = {}

    def add(self, subject, facts):
        """A subject that comes again is numbered."""
        name, count = subject, 1
        while name in self.surface:
            count += 1
            name = f"{subject} #{count}"
        self.surface[name] = set(facts)

    def lake(self, line, **env):
        """Notes the exit code and the shape of the report, whatever they are, and returns the report."""
        flags = self.added_flags.get(f"lake {line}", "")
        done = self.program.run(f"{line} {flags} --json", **env)
        try:
            document = json.loads(done.stdout)
        except ValueError:
            document = None
        variables = "".join(f"{name}=... " for name in env)
        self.add(f"{variables}lake {line}", {f"exits {done.returncode}"} | shape(document))
        return document

    def table(self, path, *fragments):
        """Writes a fragment for each list of days. Day 100 is today, so a 30-day policy finds days 0 to 69 due."""
        return rows.append(self.directory / path, datetime.now(UTC) - timedelta(days=101), *fragments)

    def prod(self, *names):
        """Sets up, without notes, an environment that keeps 30 days, and registers the tables db/NAME.lance in it."""
        self.program("env create prod")
        self.program("retention set prod --hot-days 7 --cold-days 30")
        for name in names:
            self.program(f"dataset register prod/{name} db/{name}.lance --time-column ts --yes")
