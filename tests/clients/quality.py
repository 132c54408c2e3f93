"""Compares an index's settings, partitions, coverage and recall with those of its untouched twin."""

from dataclasses import dataclass

from tuned_layout import ROWS_TO_FILL_A_PARTITION

# Training is random, so a rebuilt vector index scores differently each time. IVF_RQ also draws a rotation.
RECALL_NOISE, RQ_RECALL_NOISE = 0.05, 0.2
# What Lance's statistics have besides settings: names, what training found, counts, and the order of bytes in a file.
# Any other key counts as a setting, so that one which a later Lance adds is compared too.
NOT_SETTINGS = {"uuid", "uri", "index_file_version", "transposed", "packed"}
NOT_SETTINGS |= {"centroids", "loss", "bounds", "entry_point", "level_offsets", "fast_rotation_signs", "min", "max"}
NOT_SETTINGS |= {"rotate_mat_position", "partitions", "num_partitions", "num_pages", "num_zones", "num_blocks"}
NOT_SETTINGS |= {"num_bitmaps", "num_ngrams", "num_tokens", "num_docs", "total_docs", "total_bwt_len", "num_items"}
NOT_SETTINGS |= {"page_offsets", "bbox", "minx", "miny", "maxx", "maxy"}


def settings_in(document, path=""):
    """Each setting by its dotted path."""
    found = {}
    for key, value in document.items():
        if key not in NOT_SETTINGS:
            found |= settings_in(value, f"{path}{key}.") if isinstance(value, dict) else {f"{path}{key}": value}
    return found


@dataclass
class Quality:
    # The settings of each segment, with those of the index as a whole.
    settings: list[dict]
    # The partitions of each segment of a vector index.
    partitions: list[int]
    live: set[int]
    covered: set[int]
    # How many rows the files of a vector or full-text index hold, deleted ones included.
    entries: int | None
    recall: float

    @classmethod
    def of(cls, described, recall):
        segments = described["segments"]
        sizes = [[part["size"] for part in segment["partitions"]] for segment in segments if "partitions" in segment]
        entries = [*map(sum, sizes), *(segment["num_docs"] for segment in segments if "num_docs" in segment)]
        return cls(
            settings=[settings_in(described["definition"]) | settings_in(segment, "segment.") for segment in segments],
            partitions=list(map(len, sizes)),
            live=set(described["live"]),
            covered=set(described["covered"]),
            entries=sum(entries) if entries else None,
            recall=recall,
        )


def losses(index, twin):
    """Each way in which `index` is worse than `twin`. A setting that the twin's client did not record may be added."""
    found = {}
    (chosen,) = twin.settings
    for settings in index.settings:
        for name, value in chosen.items():
            if value is not None and settings.get(name) != value:
                found[name] = f"{settings.get(name)!r}, where the twin has {value!r}"
    if twin.partitions:
        fillable = min(*twin.partitions, len(index.live) // ROWS_TO_FILL_A_PARTITION)
        if min(index.partitions, default=0) < fillable:
            found["partitions"] = (
                f"{index.partitions}, where the twin has {twin.partitions} and the rows fill {fillable}"
            )
    if uncovered := (twin.covered & index.live) - index.covered:
        found["coverage"] = f"it no longer covers {len(uncovered)} live rows"
    elif index.entries is not None and index.entries < len(index.covered):
        found["coverage"] = f"it claims {len(index.covered)} rows, and holds {index.entries}"
    noise = RQ_RECALL_NOISE if chosen.get("type") == "IVF_RQ" else RECALL_NOISE if twin.partitions else 0
    if index.recall < twin.recall - noise:
        found["recall"] = f"{index.recall:.3f}, where the twin has {twin.recall:.3f}"
    return found
