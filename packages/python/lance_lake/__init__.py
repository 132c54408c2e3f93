"""Retention and maintenance for Lance and LanceDB tables.

Each function runs the `lake` program, and returns the report that it prints with `--json`.
"""

from ._commands import apply, estimate, forget, maintain, plan, status, sweep
from ._errors import LakeError, NeedsConfirmation, UsageError
from ._process import Report
from ._recovery import history, repair, rollback, verify
from ._watch import Watcher, watch

__all__ = [
    "LakeError",
    "NeedsConfirmation",
    "Report",
    "UsageError",
    "Watcher",
    "apply",
    "estimate",
    "forget",
    "history",
    "maintain",
    "plan",
    "repair",
    "rollback",
    "status",
    "sweep",
    "verify",
    "watch",
]
