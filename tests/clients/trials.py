"""Runs each step once for all of a client's tables, so that one `lake sweep` covers them, and keeps the results."""

from functools import cached_property

import lance
import layout
import steps
from cells import Cell
from clients import Application
from copies import Tables, load
from harm import EARLIER_DELETE, harms, is_error

# For each part that lake may decline, the step that takes that part with the least else.
STEP_OF = {"expiry": "expire", "refresh": "refresh", "compaction": "compact", "erasure": "purge", "move": "move"}
NEXT_RELEASE = "0.25.3"


def has_later_victim(cell, part):
    """lancedb 0.21.2 reads the LABEL_LIST that lake writes, but the application loses it when it upgrades."""
    return cell.client.release == "0.21.2" and cell.kind == "LABEL_LIST" and part in ["refresh", "erasure"]


def allowing_setting(cell, part):
    oldest_lance, shift = ["--oldest-lance", "14"], ["--shift-row-offsets", "true"]
    if cell.kind != "Tantivy":
        return oldest_lance
    # Tantivy's index and its old client each keep the rows from moving.
    return oldest_lance + shift if part == "move" else shift


class Trials:
    def __init__(self, app, directory, wanted):
        """`wanted` has the pairs of a cell and a step that the selected tests will ask for."""
        self.app, self.directory, self.wanted = app, directory, wanted
        self.indexed = Tables.build(app, directory / "indexed", list(dict.fromkeys(cell for cell, _ in wanted)))
        self.grown = self.indexed.copy(directory / "grown").append_every_night()
        twins = self.grown.copy(directory / "twins")
        twins.each("open_early")
        self.twins = {
            cell: {what: answer for what, answer in seen.items() if what not in cell.left_to_chance}
            for cell, seen in twins.each("observe").items()
        }
        self.outcomes, self.forced_outcomes, self.own_deletes = {}, {}, {}
        self.stable_witness = None

    def take(self, step, name, cells, settings=None, app=None):
        source = self.indexed if step.refreshes else self.grown
        tables = source.copy(self.directory / name, cells)
        tables.app = app or self.app
        return steps.take(step, tables, settings)

    def outcome(self, cell, step):
        if step not in self.outcomes:
            self.outcomes[step] = self.take(step, step.name, [cell for cell, its in self.wanted if its == step])
        return self.outcomes[step][cell]

    def harms(self, cell, outcome):
        return harms(cell.kind, outcome.seen, self.twins[cell], outcome.expired)

    def forced(self, cell, part):
        """What happens to a third copy, on which the operator has allowed the part that lake declined."""
        if (cell, part) not in self.forced_outcomes:
            step, name = steps.STEPS[STEP_OF[part]], f"forced-{len(self.forced_outcomes)}"
            if has_later_victim(cell, part):
                with Application(NEXT_RELEASE) as app:
                    taken = self.take(step, name, [cell], {cell: allowing_setting(cell, part)}, load(app))
            else:
                cells = [other for other in {cell, *self.declined(part)} if (other, part) not in self.forced_outcomes]
                taken = self.take(step, name, cells, {other: allowing_setting(other, part) for other in cells})
            self.forced_outcomes |= {(other, part): outcome for other, outcome in taken.items()}
        return self.forced_outcomes[cell, part]

    def witness(self, cell, part):
        """The trials and the cell that show whether taking this part does harm."""
        if (cell.client.release, cell.kind, cell.stable, part) != ("0.21.2", "IVF_HNSW_SQ", False, "refresh"):
            return self, cell
        # The harm is to `optimize`, which here fails sooner, in the twin too, if it has indexed fragments to compact.
        # With stable row ids it gets as far as the index.
        stable = Cell(cell.client, cell.kind, stable=True)
        self.stable_witness = self.stable_witness or Trials(self.app, self.directory / "witness", [(stable, None)])
        return self.stable_witness, stable

    def declined(self, part):
        """The cells in which lake has declined this part so far, and which can be forced together."""
        left = {cell for taken in self.outcomes.values() for cell, outcome in taken.items() if part in outcome.left}
        return [cell for cell in left if cell.lake_reads_index and not has_later_victim(cell, part)]

    @cached_property
    def cannot_retry(self):
        """Whether an earlier handle's delete fails after stock pylance's compaction, and after its delete too."""
        cell = Cell(self.indexed.cells[0].client, "no index", stable=False)
        source = Tables.build(self.app, self.directory / "control", [cell]).append_every_night()
        compacted, deleted = (source.copy(self.directory / name) for name in ["compacted", "deleted"])
        for tables in [compacted, deleted]:
            tables.call("open_early", cell)
        lance.dataset(compacted.path(cell)).optimize.compact_files()
        lance.dataset(deleted.path(cell)).delete(f"id < {layout.DUE.stop}")
        return all(is_error(tables.call("observe", cell)[EARLIER_DELETE]) for tables in [compacted, deleted])

    def searches_fail_after_own_delete(self, cell):
        if cell not in self.own_deletes:
            copy = self.grown.copy(self.directory / f"own-delete-{cell.table}", [cell])
            self.own_deletes[cell] = copy.call("searches_fail_after_own_delete", cell)
        return self.own_deletes[cell]

    def optimize_breaks_search_after_own_expiry(self, cell, step):
        copy = self.grown.copy(self.directory / f"own-expiry-{cell.table}-{step.name}", [cell])
        return is_error(copy.call("observe_after_own_expiry", cell)["search after optimize"])
