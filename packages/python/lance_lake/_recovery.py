"""The commands that check, mend and go back in any table. They need no catalog.

A `target` is a path, a URI, a lancedb connection or table, a pylance dataset, or the name `ENV` or `ENV/NAME`.
"""

from __future__ import annotations

import os
from datetime import datetime

from ._commands import Duration
from ._process import Report, flags, run
from ._sources import Source, StorageOptions, locate


def _run(command: str, target: Source, catalog: str | None, options: StorageOptions | None, **given: object) -> Report:
    uri, variables = locate(target, options, catalog)
    # Only text can be a dataset's name.
    is_relative = not isinstance(target, str) and "://" not in uri and not uri.startswith("~")
    return run([command, *flags(**given), "--", os.path.abspath(uri) if is_relative else uri], variables)


def verify(
    target: Source,
    *,
    deep: bool = False,
    overdue_after: Duration | None = None,
    catalog: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Checks every version's files, and writes nothing. Any problem is a `LakeError`, whose report lists them."""
    return _run("verify", target, catalog, storage_options, deep=deep, overdue_after=overdue_after)


def repair(
    target: Source,
    *,
    max_rows_lost: int | None = None,
    deep: bool = False,
    dry_run: bool = False,
    yes: bool = False,
    catalog: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Mends damaged tables. If that loses anything, it takes `yes` or `max_rows_lost`, or is `NeedsConfirmation`."""
    given = {"max_rows_lost": max_rows_lost, "deep": deep, "dry_run": dry_run, "yes": yes}
    return _run("repair", target, catalog, storage_options, **given)


def history(
    target: Source,
    *,
    limit: int | None = None,
    before: int | None = None,
    fold: bool = True,
    catalog: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """One page of a table's versions, newest first. The report's `next` is the `before` of the next page."""
    return _run("history", target, catalog, storage_options, limit=limit, before=before, no_fold=not fold)


def rollback(
    target: Source,
    to: int | str | datetime,
    *,
    dry_run: bool = False,
    yes: bool = False,
    catalog: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Report:
    """Gives a table the rows of a version, a tag or a time again. Without `yes`, it is `NeedsConfirmation`."""
    return _run("rollback", target, catalog, storage_options, to=to, dry_run=dry_run, yes=yes)
