"""The released commits, what is recorded of each, and where its binary is."""

import os
from pathlib import Path

from second_store import SecondStore
from store import Store

DIRECTORY = Path(__file__).parent / "releases"
COMMITS = (DIRECTORY / "commits.txt").read_text().split()
RELEASES = [commit[:7] for commit in COMMITS]
LAST = RELEASES[-1]
CATALOGS = ["sqlite", "postgres"]


def recording(tour):
    """Only the last release's surface is kept. It has all of each earlier one's, apart from the accepted breaks."""
    return DIRECTORY / LAST / f"{tour}.txt"


def recorded_tours():
    """A tour that was written after the last release has no recording."""
    found = sorted(path.stem for path in (DIRECTORY / LAST).glob("*.txt"))
    if not found:
        raise FileNotFoundError(f"nothing is recorded of {LAST}; run `mise run compat record {LAST}`")
    return found


def store_of(release):
    """The class that writes every state which the release can store."""
    return Store if release == RELEASES[0] else SecondStore


def archive(release, catalog):
    return DIRECTORY / release / f"{catalog}.tar.gz"


def binary(release):
    """`.ci/compat` builds it."""
    return Path(os.environ["LAKE_RELEASE_BUILDS"], release, "lake")
