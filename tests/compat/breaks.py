"""The recorded facts that lake has given up on purpose. Each needs an entry in CHANGELOG.md that tells users so."""

from dataclasses import dataclass
from pathlib import Path

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"


@dataclass(frozen=True)
class Break:
    # Words of the changelog's entry.
    phrase: str
    tour: str
    subject: str
    facts: tuple[str, ...] = ()
    # The upgrade step: with these flags added, the command must keep its other facts.
    flags: str = ""


ACCEPTED = [
    Break(
        "Without a terminal it no longer asks, and exits 0",
        "maintain",
        "lake maintain events.lance",
        ("exits 2", "key error is string", "key hint is string", "key needs_confirmation is boolean", "key question"),
    ),
    Break(
        "following a directory, where erasure is on", "settings", "lake dataset discover prod followed", flags="--yes"
    ),
]


def added_flags(tour):
    return {found.subject: found.flags for found in ACCEPTED if found.tour == tour}


def still_promised(tour, recorded):
    """A tour's recording without the facts that were given up."""
    given_up = {(found.subject, fact) for found in ACCEPTED if found.tour == tour for fact in found.facts}
    return {subject: {fact for fact in facts if (subject, fact) not in given_up} for subject, facts in recorded.items()}
