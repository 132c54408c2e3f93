"""The released commits, what is recorded of each, and where its binary is."""

import os
from pathlib import Path

from second_store import SecondStore
from store import Store

DIRECTORY = Path(__file__).parent / "releases"
COMMITS = (DIRECTORY / "commits.txt").read_text().split()
RELEASES = [commit[:7] for commit in COMMITS]
CATALOGS = ["sqlite", "postgres"]


def recording(release, tour):
    return DIRECTORY / release / f"{tour}.txt"


def recorded_tours(release):
    """A tour that was written after a release has no recording of it."""
    found = sorted(path.stem for path in (DIRECTORY / release).glob("*.txt"))
    if not found:
        raise FileNotFoundError(f"nothing is recorded of {release}; run `mise run compat record {release}`")
    return found


def store_of(release):
    """The class that writes every state which the release can store."""
    return Store if release == RELEASES[0] else SecondStore


def archive(release, catalog):
    return DIRECTORY / release / f"{catalog}.tar.gz"


def binary(release):
    """`.ci/compat` builds it."""
    return Path(os.environ["LAKE_RELEASE_BUILDS"], release, "lake")
