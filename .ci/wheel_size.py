"""Fails if a wheel is too large for PyPI."""

import sys
from pathlib import Path

LIMIT = 100_000_000

for wheel in map(Path, sys.argv[1:]):
    size = wheel.stat().st_size
    print(f"{wheel.name}: {size / 1e6:.1f} MB")
    if size > LIMIT:
        sys.exit(f"PyPI takes at most {LIMIT / 1e6:.0f} MB")
