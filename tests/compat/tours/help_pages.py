"""Every command, flag and positional argument, as the help lists them."""

import re

FLAG = re.compile(r"(?:-(?P<short>\w), )?(?P<long>--[\w-]+)(?P<value> <)?")
ALIAS = re.compile(r"\[alias: (--[\w-]+)\]")
CHOICES = re.compile(r"\[possible values: ([^\]]+)\]")


def tour(notes, command="lake"):
    done = notes.program.run(f"{command.removeprefix('lake')} -h")
    facts, position, subcommands = {f"exits {done.returncode}"}, 0, []
    for heading, entry in entries(done.stdout):
        if heading == "Commands" or (command == "lake" and heading not in ("Options", "Examples")):
            subcommands.append(entry.split()[0])
            facts.add(f"command {subcommands[-1]}")
            continue
        if heading == "Arguments":
            position += 1
            name = f"argument {position}"
            facts |= {name, f"{name} is optional"} if entry.startswith("[") else {name}
        elif flag := FLAG.match(entry):
            name = f"flag {flag['long']}"
            for spelling in [name, *(f"flag {alias}" for alias in ALIAS.findall(entry))]:
                facts.add(f"{spelling} takes a value" if flag["value"] else spelling)
            facts |= {f"{name} is also -{flag['short']}"} if flag["short"] else set()
        else:
            continue
        if choices := CHOICES.search(entry):
            facts |= {f"{name} takes {choice}" for choice in choices[1].split(", ")}
    notes.add(f"{command} -h", facts)
    for name in subcommands:
        if name != "help":
            tour(notes, f"{command} {name}")


def entries(page):
    """Each entry of a help page on one line, with the heading that it is under."""
    for heading, body in re.findall(r"^(\w[\w ]*):\n((?: .*\n|\n)+)", page, re.MULTILINE):
        # An entry starts at most 6 columns in, and the lines that continue it further.
        for entry in re.split(r"\n(?= {2,6}\S)", body):
            yield heading, " ".join(entry.split())
