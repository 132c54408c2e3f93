"""Compares what an application saw in a table with what it saw in the table's untouched twin."""

import layout

WRITTEN = {row for ids, _, _ in layout.INDEXED + layout.NIGHTLY for row in ids}
EARLIER_DELETE = "delete by the earlier handle"


def is_error(answer):
    return isinstance(answer, dict)


def has_rows(what):
    return what.startswith(("search", "scan"))


def right_rows(kind, what):
    rows = WRITTEN - (set() if kind == "Tantivy" else {layout.DELETED_BEFORE})
    if "after" in what:
        rows = rows - {layout.DELETED_AFTER} | {layout.APPENDED_AFTER, layout.APPENDED_BY_EARLIER_HANDLE}
    if what.startswith("scan"):
        return rows
    # Tantivy finds only the rows that it was built on.
    return {row for row in rows & set(layout.SOUGHT) if kind != "Tantivy" or row < layout.NIGHTLY[0][0].start}


def agree(kind, what, answer, expected):
    # The earlier handle's delete has its own answer, and not every step has such a handle.
    answer, expected = (
        [row for row in rows if row not in layout.DELETED_BY_EARLIER_HANDLE] for rows in [answer, expected]
    )
    if "HNSW" in kind and what.startswith("search"):
        # A graph is built at random, and now and then no edge leads to a row.
        return set(answer) <= set(expected) and len(answer) >= len(expected) - 1
    return sorted(answer) == sorted(expected)


def reliable(kind, twin):
    """The twin's answers, without those that the client gets wrong on its own, as older ones do after `optimize`."""

    def is_right(what, answer):
        return not is_error(answer) and (not has_rows(what) or agree(kind, what, answer, right_rows(kind, what)))

    right = {what: answer for what, answer in twin.items() if is_right(what, answer)}
    if "optimize" not in right:
        return {what: answer for what, answer in right.items() if not what.endswith("after optimize")}
    return right


def harms(kind, seen, twin, expired):
    """Each answer in `seen` that differs from the twin's, less the `expired` rows."""
    found = {}
    for what, expected in reliable(kind, twin).items():
        if what not in seen:
            continue
        answer = seen[what]
        if is_error(answer):
            found[what] = answer["error"]
        elif has_rows(what):
            rows = right_rows(kind, what) - set(expired)
            if "earlier" in what:
                # That handle reads the version that it opened, which may still have the expired rows.
                answer = [row for row in answer if row not in expired]
            if not agree(kind, what, answer, rows):
                missing, extra = sorted(rows - set(answer)), sorted(set(answer) - rows)
                found[what] = f"{len(answer)} rows, without {missing[:8]} and with {extra[:8]}"
        elif answer != expected:
            found[what] = f"{answer}, where the twin has {expected}"
    return found
