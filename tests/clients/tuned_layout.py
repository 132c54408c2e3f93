"""The rows of the tables whose index has settings of its own. There are enough to fill its partitions.

The time columns are those of `layout`.
"""

PARTITIONS = 8
# Lance trains no more partitions than have this many rows each.
ROWS_TO_FILL_A_PARTITION = 256

# The ids of each write, and their age in days by `apart` and by `together`.
INDEXED = [(range(0, 400), 60, 60), (range(400, 1200), 14, 14), (range(1200, 2100), 12, 5), (range(2100, 3000), 5, 5)]
NIGHTLY = [(range(3000, 3040), 3, 1), (range(3040, 3080), 2, 1), (range(3080, 3120), 1, 1)]
# One whole fragment, and too few rows of the next to have it rewritten for them.
DUE = range(420)
# The indexed rows that every step keeps. Vector searches are scored on these, so a table and its twin have one answer.
KEPT = range(DUE.stop, NIGHTLY[0][0].start)
