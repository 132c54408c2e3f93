"""Whatever an application could read, search or write before one of lake's steps, it can afterwards."""

import re

from harm import EARLIER_DELETE, reliable
from steps import STEPS
from trials import STEP_OF, allowing_setting


def test_the_application_does_not_notice_the_step(trials, cell, step, verdict):
    assert_the_twin_works(trials, cell)
    outcome = trials.outcome(cell, step)
    harms = trials.harms(cell, outcome)

    if cell.has_newer_flag:
        assert not harms and not outcome.changed_files
        assert "newer lake" in " ".join(outcome.errors + outcome.blockers)
        verdict.append("needs a newer lake")
        return

    if "conflict" in harms.get(EARLIER_DELETE, "") and trials.cannot_retry:
        assert "client_cannot_retry" in outcome.notices
        del harms[EARLIER_DELETE]
        verdict.append("an earlier handle must be reopened")
    if cell.has_fragile_searches:
        assert trials.searches_fail_after_own_delete(cell)
        harms = without_fragile_searches(harms, step)
        verdict.append("searches fail after any program's deletes")
    if cell.has_fragile_optimize and "The input to a take" in harms.get("search after optimize", ""):
        assert trials.optimize_breaks_search_after_own_expiry(cell, step)
        del harms["search after optimize"]
        verdict.append("its own optimize breaks searches after any program's deletes")
    assert not harms
    assert not outcome.errors

    for part in sorted(outcome.left):
        if cell.lake_reads_index:
            assert_lake_says_why(cell, part, outcome, step)
            assert_taking_it_does_harm(trials, cell, part)
            verdict.append(f"declines the {part}")
        else:
            # No setting allows these: lake cannot read the index.
            assert part in ["refresh", "compaction", "erasure"]
            assert outcome.blockers if part == "erasure" else outcome.notices
            verdict.append(f"leaves the {part}")


def without_fragile_searches(harms, step):
    """Drops the errors that such a client has after any delete. A search that returns wrong rows still counts."""

    def is_excused(what, harm):
        follows_delete = step.expires or "after" in what
        return what.startswith("search") and follows_delete and re.search("merge two RecordBatch|panicked", harm)

    return {what: harm for what, harm in harms.items() if not is_excused(what, harm)}


def assert_the_twin_works(trials, cell):
    """Answers that the twin gets wrong are not compared, so a twin that got all of them wrong would prove nothing."""
    needed = {"indices at first", "scan at first", "append", "delete", "scan after the writes", EARLIER_DELETE}
    if not cell.cannot_search:
        needed |= {"search at first", "search by the earlier handle"}
    twin = trials.twins[cell]
    assert needed <= set(reliable(cell.kind, twin)), twin
    assert len(twin["indices at first"]) == cell.has_listed_index


def assert_lake_says_why(cell, part, outcome, step):
    if step.name == "purge":
        assert allowing_setting(cell, part)[0] in " ".join(outcome.blockers)
    elif part == "move":
        assert "cold_tier_too_new" in outcome.notices
    else:
        assert ("tantivy_index" if cell.kind == "Tantivy" else "index_too_old") in outcome.notices


def assert_taking_it_does_harm(trials, cell, part):
    trials, cell = trials.witness(cell, part)
    forced = trials.forced(cell, part)
    harms = trials.harms(cell, forced)
    # What the client suffers from any program is no reason to decline.
    if "conflict" in harms.get(EARLIER_DELETE, ""):
        del harms[EARLIER_DELETE]
    if cell.has_fragile_searches:
        harms = without_fragile_searches(harms, STEPS[STEP_OF[part]])
    failures = [
        failure for failure in forced.errors + forced.blockers if allowing_setting(cell, part)[0] not in failure
    ]
    assert harms or failures, f"lake declines the {part}, which does no harm"
