"""No step leaves an index with other settings, fewer partitions than its rows fill, fewer rows or worse recall."""

from dataclasses import replace

import pytest
from quality import Quality, losses
from tuned_layout import DUE, KEPT, PARTITIONS


def test_the_index_is_as_good_as_its_twin_after_the_step(tuned_trials_of, tuned_cell, step):
    trials = tuned_trials_of(tuned_cell.client)
    twin = trials.twin(tuned_cell)
    assert_the_twin_works(tuned_cell, twin)

    done, index = trials.after(tuned_cell, step)
    lost = losses(index, twin)
    assert not lost, "; ".join(f"{what}: {how}" for what, how in lost.items())
    assert not done.errors
    assert index.live >= set(KEPT)

    # An index that lake has not touched proves nothing. Whether it may decline a part is the other matrix's question.
    wanted = {"rows_indexed": step.refreshes, "fragments_compacted": step.compacts, "erased": step.name == "purge"}
    left = [count for count, is_wanted in wanted.items() if is_wanted and not done.counts[count]]
    assert not left or (done.reasons and may_decline(tuned_cell)), (left, done)
    if done.counts["rows_indexed"]:
        assert index.covered > twin.covered & index.live


def may_decline(cell):
    is_too_old = cell.client.lance < ((10, 0) if cell.kind in ["LABEL_LIST", "IVF_RQ"] else (0, 39))
    return is_too_old or cell.stable or not cell.lake_reads_index


def assert_the_twin_works(cell, twin):
    assert twin.covered == {*DUE, *KEPT}
    if cell.kind.startswith("IVF"):
        assert min(twin.partitions) >= PARTITIONS and twin.recall > 0.3, twin.recall
    else:
        assert twin.recall == 1


ROWS = set(range(3000))
TWIN = Quality([{"nbits": 4, "unrecorded": None}], partitions=[8], live=ROWS, covered=ROWS, entries=3000, recall=0.8)


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({"settings": [{"nbits": 4}, {"nbits": 8}]}, ["nbits"]),
        ({"settings": [{}]}, ["nbits"]),
        ({"partitions": [8, 1]}, ["partitions"]),
        ({"partitions": []}, ["partitions"]),
        ({"covered": ROWS - {5}}, ["coverage"]),
        ({"entries": 2999}, ["coverage"]),
        ({"recall": 0.7}, ["recall"]),
        ({"settings": [{"nbits": 4, "unrecorded": 1, "new": 2}], "recall": 0.78}, []),
        ({"partitions": [2], "live": set(range(600)), "covered": set(range(600))}, []),
    ],
)
def test_the_comparison_names_each_loss_and_nothing_else(change, lost):
    assert list(losses(replace(TWIN, **change), TWIN)) == lost
