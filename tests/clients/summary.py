"""The result of the matrix as one Markdown table, with a row for the indices that a client's tables treat alike."""

from collections import defaultdict


def markdown(verdicts):
    """`verdicts` has, for each cell and step, the ways in which lake did less than the whole step."""
    by_cell = defaultdict(set)
    for (cell, _), verdict in verdicts.items():
        by_cell[cell] |= set(verdict)
    by_kind = defaultdict(lambda: ["not run", "not run"])
    for cell, verdict in by_cell.items():
        by_kind[cell.client.name, cell.kind][cell.stable] = describe(verdict)
    rows = defaultdict(list)
    for (client, kind), results in by_kind.items():
        rows[client, *results].append(kind)
    lines = ["| client | index | without stable row ids | with stable row ids |", "|---|---|---|---|"]
    lines += [
        f"| {client} | {', '.join(kinds)} | {plain} | {stable} |" for (client, plain, stable), kinds in rows.items()
    ]
    return "\n".join(lines)


def describe(verdict):
    phrases = []
    for verb in ["declines", "leaves"]:
        parts = sorted(found.removeprefix(f"{verb} the ") for found in verdict if found.startswith(verb))
        phrases += [f"{verb} {', '.join(parts)}"] if parts else []
    phrases += sorted(found for found in verdict if not found.startswith(("declines", "leaves")))
    return "; ".join(phrases) or "takes every step"
