"""One function for each command.

A `source` is a path, a URI, a lancedb connection or table, or a pylance dataset. A `target` is one of those, or the
name `ENV` or `ENV/NAME`; so a relative path in a string must start with `./`. `catalog` takes the place of
`LAKE_CATALOG_URL`. `storage_options` are Lance's, and are laid over those of a connection, a table or a dataset.
"""

from __future__ import annotations

import json
import numbers
import os
from collections.abc import Iterable
from datetime import datetime, timedelta
from uuid import UUID

from ._errors import UsageError
from ._process import Report, flags, run
from ._reports import joined_statuses, joined_sweeps, run_each
from ._sources import Source, StorageOptions, locate, scopes, variables_of

# Text such as "7d".
Duration = str | timedelta


def _days(keep: Duration | int | None) -> str | int | None:
    if not isinstance(keep, timedelta):
        return keep
    if keep % timedelta(days=1):
        raise UsageError("`keep` must be a whole number of days")
    return keep.days


def scope_flags(scope: str | None) -> list[str]:
    return [] if scope is None else flags(dataset=scope) if "/" in scope else flags(env=scope)


def estimate(
    source: Source,
    *,
    keep: Duration | int | None = None,
    time_column: str | None = None,
    time_unit: str | None = None,
    age_by: str | None = None,
    grace: Duration | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Says where the bytes are, and what lake would leave of them. It needs no catalog, and writes nothing."""
    uri, variables = locate(source, storage_options)
    options = flags(keep=_days(keep), time_column=time_column, time_unit=time_unit, age_by=age_by, grace=grace)
    return run(["estimate", *options, "--", uri], variables)


def maintain(
    source: Source,
    *,
    grace: Duration | None = None,
    dry_run: bool = False,
    yes: bool = False,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Compacts the tables and removes their old versions, once. It needs no catalog, and deletes no row.

    With neither `grace` nor LAKE_GRACE, a version stays for 7 days after it was superseded. For one table that no sweep
    visits, `yes` then removes all but the newest LAKE_LANCE_RETAIN_VERSIONS, even those that a reader still has open.
    """
    uri, variables = locate(source, storage_options)
    return run(["maintain", *flags(grace=grace, dry_run=dry_run, yes=yes), "--", uri], variables)


def plan(
    file: str | os.PathLike[str] = "lake.toml",
    *,
    check: bool = False,
    catalog: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Says what applying a policy file would change. With `check`, any change is a `LakeError`."""
    return run(["plan", *flags(check=check), "--", os.path.abspath(file)], variables_of(storage_options, catalog))


def apply(
    file: str | os.PathLike[str] = "lake.toml",
    *,
    yes: bool = False,
    max_rows_due: int | None = None,
    catalog: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Makes all the changes of a policy file, or none. Without `yes`, one that needs it is `NeedsConfirmation`."""
    arguments = ["apply", *flags(yes=yes, max_rows_due=max_rows_due), "--", os.path.abspath(file)]
    return run(arguments, variables_of(storage_options, catalog))


def sweep(
    target: Source | None = None,
    *,
    dry_run: bool = False,
    grace: Duration | None = None,
    now: datetime | str | None = None,
    jobs: int | None = None,
    catalog: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Expires, compacts, indexes, tiers and cleans up the target's datasets, or all of them.

    A dataset that fails is a `LakeError`, and so is a sweep that was stopped before its end.
    """
    names, variables = scopes(target, storage_options, catalog)
    arguments = ["sweep", *flags(dry_run=dry_run, grace=grace, now=now, jobs=jobs, stop_when_stdin_closes=True)]
    commands = [[*arguments, *scope_flags(name)] for name in names] or [arguments]
    return run_each(commands, variables, joined_sweeps)


def status(
    target: Source | None = None, *, catalog: str | None = None, storage_options: StorageOptions | None = None
) -> Report:
    """Each dataset's policy, size, and what is due. A table or a cold tier that cannot be read is a `LakeError`."""
    names, variables = scopes(target, storage_options, catalog)
    commands = [["status", "--", name] for name in names] or [["status"]]
    return run_each(commands, variables, joined_statuses)


def forget(
    target: Source,
    column: str | Iterable[str],
    values: str | int | UUID | Iterable[str | int | UUID],
    *,
    within: Duration | int | None = None,
    reference: str | None = None,
    dry_run: bool = False,
    yes: bool = False,
    catalog: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Deletes the rows that have one of the values in a column, and opens a request to erase them from every file.

    `column` may be several. An empty list stands for the policy file's `subject_columns`.
    """
    given = list(values) if isinstance(values, Iterable) and not isinstance(values, (str, bytes)) else [values]
    for value in given:
        if isinstance(value, bool) or not isinstance(value, (str, numbers.Integral, UUID)):
            raise UsageError(f"a value must be text, an integer or a UUID, not a {type(value).__name__}")
    names, variables = scopes(target, storage_options, catalog)
    if len(names) != 1:
        raise UsageError(f"an erasure covers one environment or one dataset; give one of: {', '.join(names)}")
    options = [f"--column={name}" for name in ([column] if isinstance(column, str) else column)]
    options += flags(within=within, reference=reference, dry_run=dry_run, yes=yes)
    arguments = ["forget", *options, "--values-from=-", "--values-json", "--", names[0]]
    return run(arguments, variables, json.dumps([str(value) for value in given]).encode())
