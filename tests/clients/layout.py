"""The rows of every table in the matrix. Both the tests and the applications import this.

A table has two time columns, and the one that lake is given decides what it compacts. By `apart` each fragment has a
day of its own, so none is merged. By `together` two indexed fragments share a day, and so do the nightly appends.
"""

# The ids of each write, and their age in days by `apart` and by `together`.
INDEXED = [(range(0, 40), 60, 60), (range(40, 140), 14, 14), (range(140, 240), 12, 5), (range(240, 340), 5, 5)]
NIGHTLY = [(range(340, 350), 3, 1), (range(350, 360), 2, 1), (range(360, 370), 1, 1)]
# These rows are 60 days old: one whole fragment, and too few of the next to have it rewritten for them.
DUE = range(45)

# What the application changes, before lake's step and after it.
DELETED_BEFORE = 160
DELETED_AFTER, APPENDED_AFTER = 200, 400
# One row beside expired ones, and one in a fragment that is merged.
DELETED_BY_EARLIER_HANDLE = (80, 180)
APPENDED_BY_EARLIER_HANDLE = 401

# The rows that each search looks for: one of each fate, and in each fragment that lake treats differently.
IN_PHRASE = 70
SOUGHT = [7, 42, IN_PHRASE, DELETED_BEFORE, DELETED_AFTER, 300, 365, APPENDED_AFTER]
