"""Reads the report of a cargo-semver-checks that has failed, and fails unless the changelog names each broken item."""

import re
import sys
from pathlib import Path

KINDS = {"associated", "constant", "enum", "field", "function", "method", "struct", "trait", "variant"}


def broken_items(report: str) -> list[str]:
    """The lines under each `Failed in:`, without the items of `lake_engine::internal` and without their places."""
    lines = "".join(re.findall(r"^Failed in:\n((?:  .*\n)+)", report, re.MULTILINE)).splitlines()
    items = [re.split(r",? (?:previously )?(?:in|at) (?:file )?\S+:\d+$", line.strip())[0] for line in lines]
    return [item for item in items if "::internal::" not in item]


def is_named(item: str, changelog: str) -> bool:
    """Whether the item's own name, without its path or its owner, stands in code in the newest release's section."""
    newest = changelog.split("\n## ")[1]
    names = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", newest))))
    path = next(word for word in item.split() if word not in KINDS)
    return re.findall(r"\w+", path)[-1] in names


def main() -> None:
    report, changelog = sys.stdin.read(), Path(sys.argv[1]).read_text()
    if "Failed in:" not in report:
        sys.exit(f"cargo-semver-checks failed, and named no item:\n{report}")
    if unnamed := [item for item in broken_items(report) if not is_named(item, changelog)]:
        sys.exit("\n".join(["These have changed, and the changelog does not name them:", *unnamed]))


if __name__ == "__main__":
    main()
