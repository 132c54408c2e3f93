"""A script that was written against a release keeps working."""

import re
import shlex
import sys
from pathlib import Path

import breaks
import pytest
import releases
import surface
import tours
from program import Program


def recorded(tour):
    return surface.from_text(releases.recording(tour).read_text())


def check(tour, lake, postgres):
    """Fails with every fact that the last release had on this tour and `lake` lacks."""
    found = tours.take(tour, lake, postgres, breaks.added_flags(tour))
    if lost := surface.lost(breaks.still_promised(tour, recorded(tour)), found):
        pytest.fail("\n".join([f"{releases.LAST} had these, and this binary does not:", *lost]), pytrace=False)


@pytest.mark.parametrize("tour", releases.recorded_tours())
def test_the_binary_has_all_that_the_last_release_had(tour, lake, postgres):
    check(tour, lake, postgres)


@pytest.mark.parametrize("accepted", breaks.ACCEPTED, ids=lambda accepted: accepted.subject)
def test_an_accepted_break_is_in_the_changelog_and_names_only_recorded_facts(accepted):
    assert accepted.phrase in " ".join(breaks.CHANGELOG.read_text().split())
    assert set(accepted.facts) <= set(recorded(accepted.tour)[accepted.subject])


@pytest.mark.released_binary
@pytest.mark.parametrize("tour", releases.recorded_tours())
def test_the_recording_is_what_the_released_binary_gives(tour, tmp_path, postgres):
    assert tours.take(tour, Program(releases.binary(releases.LAST), tmp_path), postgres) == recorded(tour)


def test_the_tours_use_every_command_flag_and_api_route_that_the_release_lists():
    pages = recorded("help")
    others = [recorded(tour) for tour in releases.recorded_tours() if tour != "help"]
    subjects = [re.split(", | #", subject)[0] + " " for found in others for subject in found]
    everywhere = pages["lake -h"]

    wanted = []
    for page, facts in pages.items():
        command = page.removesuffix(" -h")
        if not any(fact.startswith("command ") for fact in facts):
            flags = {fact.split()[1] for fact in facts - everywhere if fact.startswith("flag ")}
            wanted += [f"{command} ", *(f"{command} (.* )?{flag} " for flag in flags)]
    routes = [fact for fact in recorded("api")["GET /api/v1/openapi.json"] if fact.startswith("route ")]
    wanted += [re.sub(r"\{\w+\}", "[^/ ]+", " ".join(route.split()[1:3])) + "[ ?]" for route in routes]

    assert len(pages) > 1 and routes
    assert [pattern for pattern in wanted if not any(re.search(pattern, subject) for subject in subjects)] == []


@pytest.mark.parametrize(
    ("damage", "tour", "lost"),
    [
        ("unlisted_flag", "help", "lake sweep -h: flag --jobs takes a value"),
        ("refused_flag", "tokens", "lake audit --limit 3: exits 0"),
        ("removed_key", "tokens", "lake token list: key tokens[].created_at is string"),
        ("retyped_key", "tokens", "lake audit --limit 3: key records[].id is integer"),
        ("changed_exit_code", "tokens", "lake token revoke bob #2: exits 2"),
        ("ignored_variable", "variables", "LAKE_LANCE_RETAIN_VERSIONS=3: leaves 3 versions"),
        ("removed_route", "monitoring", "GET /healthz: answers 200"),
        ("renamed_metric", "monitoring", "metrics: gauge lake_hot_bytes by environment"),
    ],
)
def test_a_binary_that_breaks_a_promise_fails_the_check(damage, tour, lost, lake, postgres):
    wrapper = lake.directory / "damaged-lake"
    command = shlex.join([sys.executable, str(Path(__file__).with_name("damaged_lake.py")), damage, lake.binary])
    wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    wrapper.chmod(0o755)
    with pytest.raises(pytest.fail.Exception, match=re.escape(lost)):
        check(tour, Program(wrapper, lake.directory), postgres)


def test_new_keys_other_wording_and_a_value_in_place_of_null_are_no_loss():
    released = {"report": surface.shape({"warnings": ["old words"], "hint": None, "rows": 1})}
    present = {"report": surface.shape({"warnings": ["new words"], "hint": "try", "rows": 2, "notices": []})}
    assert surface.lost(released, present) == []
    assert surface.lost(present, released) == ["report: key hint is string", "report: key notices is list"]
