"""Sets the clock of a `lake` process ahead with libfaketime, since a commit's time cannot be chosen."""

from pathlib import Path


def ahead(days: int) -> dict[str, str]:
    """The variables that do so. Files keep their real times, and timers run as they do."""
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    return {
        "LD_PRELOAD": str(library),
        "FAKETIME": f"+{days}d",
        "NO_FAKE_STAT": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
