from __future__ import annotations

from typing import Any


class LakeError(Exception):
    """An operation or a dataset failed. `report` is what lake printed, which covers the datasets that did not."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = {"error": message} if report is None else report


class UsageError(LakeError):
    """A value or the configuration is wrong. Nothing was changed."""


class NeedsConfirmation(LakeError):
    """Nothing was changed. `report` says what would be, and `yes=True` agrees to it."""
