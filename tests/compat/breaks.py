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


RELEASE = "`lake hold release` needs a yes"
DROPPED = "A table that has dropped the column is scrubbed"
WITHIN = "--env prod --dataset prod/events --since 2000-01-01 --until 2200-01-01 --before 999"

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
    Break(RELEASE, "safety", "lake hold release prod/events", flags="--yes"),
    Break(RELEASE, "safety", "lake hold release prod", flags="--yes"),
    Break(RELEASE, "rules", "lake hold release prod --id 2", flags="--yes"),
    Break(RELEASE, "api_actions", "DELETE /api/v1/holds?scope=prod/events&id=1", flags="&confirm=true"),
    Break(DROPPED, "forget", "lake sweep --grace 0s", ("key datasets[].status is 'idle'",)),
    *(
        Break(DROPPED, "forget", f"lake {command}", (f"key {parent}datasets_without_column[] is string",))
        for command, parent in [
            ("forget prod --column id --value 980 --dry-run", ""),
            ("forget prod --column id --value 980", "plan."),
            ("forget prod --column id --value 990 --yes", ""),
            ("erasures --kind forget --state blocked", "erasures[]."),
            ("erasures 2 --waive Settled --yes", "erasures[]."),
            (f"erasures {WITHIN} --all", "erasures[]."),
        ]
    ),
]


def added_flags(tour):
    return {found.subject: found.flags for found in ACCEPTED if found.tour == tour}


def still_promised(tour, recorded):
    """A tour's recording without the facts that were given up."""
    given_up = {(found.subject, fact) for found in ACCEPTED if found.tour == tour for fact in found.facts}
    return {subject: {fact for fact in facts if (subject, fact) not in given_up} for subject, facts in recorded.items()}
