"""The clients, and the tables that each of them can make."""

from dataclasses import dataclass

OLDEST = ["no index", "BTREE", "BITMAP", "LABEL_LIST", "FTS", "FTS with positions"]
OLDEST += ["IVF_FLAT", "IVF_PQ", "IVF_HNSW_SQ", "IVF_HNSW_PQ"]
NEWEST = [*OLDEST, "IVF_RQ", "IVF_SQ", "IVF_HNSW_FLAT", "FM", "NGRAM", "ZONEMAP", "BLOOMFILTER", "JSON", "RTREE"]


@dataclass(frozen=True)
class Client:
    name: str
    # The release of lancedb whose virtual environment it runs in.
    release: str
    # The major and minor version of the Lance inside.
    lance: tuple[int, int]
    kinds: tuple[str, ...]
    api: str = "LanceDb"

    @property
    def creates_stable_row_ids(self):
        """An older lancedb writes to a table with stable row ids, but another program must have created it."""
        return self.lance >= (3, 0)


CLIENTS = [
    Client("lancedb 0.21.2", "0.21.2", (0, 25), (*OLDEST, "Tantivy")),
    Client("lancedb 0.25.3", "0.25.3", (0, 39), (*OLDEST, "IVF_RQ")),
    Client("lancedb 0.30.0", "0.30.0", (3, 0), (*OLDEST, "IVF_RQ", "IVF_SQ")),
    Client("lancedb 0.37.1", "0.37.1", (10, 0), (*OLDEST, "IVF_RQ", "IVF_SQ", "IVF_HNSW_FLAT", "FM")),
    Client("lancedb 0.42.1", "0.42.1", (15, 0), tuple(NEWEST)),
    Client("pylance 15.0.0", "0.42.1", (15, 0), (*NEWEST, "MINHASHLSH"), api="PyLance"),
]

# The quick part: the steps for each client, kind of index, and whether row ids are stable.
QUICK = {
    ("lancedb 0.21.2", "BITMAP", False): ["refresh", "purge", "move", "undo"],
    ("lancedb 0.21.2", "FTS", False): ["refresh", "compact", "purge"],
    ("lancedb 0.21.2", "IVF_PQ", False): ["compact"],
    ("lancedb 0.21.2", "Tantivy", False): ["expire", "compact"],
    ("lancedb 0.30.0", "BTREE", True): ["purge", "move"],
    ("lancedb 0.30.0", "LABEL_LIST", False): ["nightly"],
    ("lancedb 0.30.0", "FTS", False): ["nightly"],
    ("lancedb 0.30.0", "IVF_PQ", True): ["compact"],
    ("lancedb 0.42.1", "BTREE", True): ["expire"],
    ("lancedb 0.42.1", "IVF_PQ", False): ["nightly", "undo"],
    ("lancedb 0.42.1", "JSON", False): ["purge"],
}
# The same for the tables whose index has settings of its own.
QUICK_TUNED = {
    ("lancedb 0.30.0", "IVF_PQ", False): ["nightly", "watch"],
    ("lancedb 0.42.1", "BTREE", False): ["nightly", "purge"],
    ("lancedb 0.42.1", "BLOOMFILTER", False): ["compact"],
    ("lancedb 0.42.1", "FTS with positions", False): ["nightly", "purge"],
    ("lancedb 0.42.1", "FTS with jieba", False): ["compact"],
    ("lancedb 0.42.1", "IVF_PQ", False): ["nightly", "purge"],
}
# Kinds that differ from another only in their settings, with the oldest Lance of the matrix that has those.
TUNED_ONLY = {"FTS with n-grams": (0, 39), "FTS with jieba": (10, 0), "IVF_PQ by partition size": (0, 39)}


@dataclass(frozen=True)
class Cell:
    """One client's table, with one index."""

    client: Client
    kind: str
    stable: bool

    @property
    def table(self):
        return self.kind.lower().replace(" ", "_").replace("-", "") + ("_stable" if self.stable else "")

    @property
    def quick_steps(self):
        return QUICK.get((self.client.name, self.kind, self.stable), [])

    @property
    def quick_tuned_steps(self):
        return QUICK_TUNED.get((self.client.name, self.kind, self.stable), [])

    @property
    def has_listed_index(self):
        return self.kind not in ["no index", "Tantivy"]

    @property
    def is_searched_by_rank(self):
        return self.kind.startswith(("IVF", "FTS"))

    @property
    def has_newer_flag(self):
        """Lance 15 sets a writer flag that Lance 14 does not know, once stable row ids meet a scalar index."""
        return self.client.lance >= (15, 0) and self.stable and self.has_listed_index and not self.is_searched_by_rank

    @property
    def lake_reads_index(self):
        """lake is built without RTREE, and Lance 15 writes these other two in a format that Lance 14 cannot read."""
        return self.kind not in ["RTREE", "ZONEMAP", "MINHASHLSH"]

    @property
    def cannot_search(self):
        """The client's own index finds nothing here, even in an untouched table."""
        return self.client.lance == (10, 0) and self.kind == "FM" and self.stable

    @property
    def has_fragile_searches(self):
        """Old clients mishandle deleted rows with stable row ids, whoever deleted them."""
        is_fragile = self.client.lance < (0, 39) or self.client.lance < (3, 0) and self.is_searched_by_rank
        return self.stable and self.has_listed_index and is_fragile

    @property
    def has_fragile_optimize(self):
        """Once a whole fragment is deleted, by any program, the client's `optimize` leaves its rows in the index."""
        return self.client.lance == (3, 0) and self.kind.startswith("FTS") and not self.stable

    @property
    def left_to_chance(self):
        """What the client's own `optimize` spoils only now and then, so that the twin is no guide."""
        if self.client.lance == (3, 0) and self.stable and self.kind.startswith("IVF"):
            return ["optimize", "search after optimize"]
        return ["search after optimize"] if self.client.lance < (10, 0) and self.kind == "IVF_RQ" else []

    def __str__(self):
        return f"{self.client.name.replace(' ', '-')}-{self.table}"


def cells(client):
    return [Cell(client, kind, stable) for kind in client.kinds for stable in [False, True]]


def tuned_cells(client):
    """Those with an index that lake may rewrite. It changes no file of a table that has a newer flag."""
    kinds = [*client.kinds, *(kind for kind, since in TUNED_ONLY.items() if client.lance >= since)]
    found = [Cell(client, kind, stable) for kind in kinds for stable in [False, True]]
    return [cell for cell in found if cell.has_listed_index and not cell.has_newer_flag and not cell.cannot_search]
