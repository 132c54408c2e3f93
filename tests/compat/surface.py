"""What scripts can see of a binary, as facts that do not depend on wording, amounts or the time.

A surface maps each subject, such as a command line or a request, to its facts. A later binary may have more of both.
"""

import re

# The keys whose values are names that a script branches on. Of any other value only the type counts.
ENUMERATED = re.compile(r"(^|\.)(status|source|state|action|role|kind|time_unit|kept\.reason)$")
TYPES = {dict: "object", list: "list", str: "string", bool: "boolean", int: "integer", float: "number"}


def shape(value, path=""):
    """The facts of a JSON document. The items of a list share one path, and of a null only the key is known."""
    facts = set()
    if path and value is None:
        facts.add(f"key {path}")
    elif path:
        facts.add(f"key {path} is {repr(value) if ENUMERATED.search(path) else TYPES[type(value)]}")
    if isinstance(value, dict):
        for key, item in value.items():
            facts |= shape(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            facts |= shape(item, f"{path}[]")
    return facts


def lost(released, present):
    """Each fact of `released` that `present` lacks, after its subject."""
    found = []
    for subject, facts in released.items():
        kept = present.get(subject, set())
        # A key that was null may have a value now.
        kept = kept | {fact.partition(" is ")[0] for fact in kept if fact.startswith("key ")}
        found += [f"{subject}: {fact}" for fact in sorted(facts - kept)]
    return found


def to_text(surface):
    return "".join(
        f"{subject}\n" + "".join(f"  {fact}\n" for fact in sorted(facts)) for subject, facts in surface.items()
    )


def from_text(text):
    surface = {}
    for line in text.splitlines():
        if not line.startswith(" "):
            facts = surface[line] = set()
        else:
            facts.add(line.strip())
    return surface
