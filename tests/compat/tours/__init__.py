"""Each tour uses one part of lake as a script would, and notes what it sees.

A tour that a release has recorded must not change. What a later release adds goes in a new tour.
"""

from . import commands, erasures, help_pages, policies, server, unattended, variables
from .notes import Notes

TOURS = {
    "help": help_pages.tour,
    "settings": commands.settings,
    "tokens": commands.tokens,
    "sweeps": commands.sweeps,
    "cold_tier": commands.cold_tier,
    "safety": commands.safety,
    "maintain": commands.maintain,
    "catalog_copy": commands.catalog_copy,
    "demo": commands.demo,
    "variables": variables.tour,
    "api": server.api,
    "pages": server.pages,
    "monitoring": server.monitoring,
    "rules": policies.rules,
    "dataset_settings": policies.dataset_settings,
    "policy_file": policies.policy_file,
    "forget": erasures.forget,
    "watcher": unattended.watcher,
    "workers": unattended.workers,
    "api_actions": server.api_actions,
}


def take(name, program, postgres, added_flags=()):
    """The surface that the tour finds, if the commands in `added_flags` are given those."""
    notes = Notes(program, postgres, dict(added_flags))
    TOURS[name](notes)
    return notes.surface
