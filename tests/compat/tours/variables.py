"""Every variable that lake reads itself: a bad value is refused, and a good one has its effect."""

import lance

BAD_VALUES = {
    "LAKE_HOME": "",
    "LAKE_CATALOG_URL": "no url",
    "LAKE_LANCE_RETAIN_VERSIONS": "0",
    "LAKE_GRACE": "soon",
    "LAKE_LOG": "lake=loud",
    # lake checks these, and Lance uses them.
    "AWS_ENDPOINT": "no url",
    "AWS_ENDPOINT_URL": "no url",
    "AWS_ENDPOINT_URL_S3": "no url",
    "DYNAMODB_ENDPOINT": "no url",
}


def tour(notes):
    program, directory = notes.program, notes.directory
    for name, value in BAD_VALUES.items():
        notes.lake("env list", **{name: value})

    def environments(**env):
        return [found["name"] for found in program("env list", **env)["environments"]]

    program("env create elsewhere", LAKE_HOME=str(directory / "other"))
    notes.add("LAKE_HOME", {f"holds catalog.db: {(directory / 'other/catalog.db').is_file()}"})
    url = f"sqlite://{directory}/other/catalog.db"
    notes.add("LAKE_CATALOG_URL=sqlite://PATH", {f"lists {environments(LAKE_CATALOG_URL=url)}"})
    notes.add("LAKE_CATALOG_URL=sqlite://PATH?mode=ro", {f"lists {environments(LAKE_CATALOG_URL=f'{url}?mode=ro')}"})
    notes.lake("env create refused", LAKE_CATALOG_URL=f"{url}?mode=ro")

    def versions_left(**env):
        program.run("maintain events.lance --yes", **env)
        return len(lance.dataset(directory / "events.lance").versions())

    notes.table("events.lance", *[[99]] * 12)
    notes.add("LAKE_GRACE=1d", {f"leaves all 12 versions: {versions_left(LAKE_GRACE='1d') >= 12}"})
    notes.add("no LAKE_LANCE_RETAIN_VERSIONS", {f"leaves {versions_left()} versions"})
    notes.add("LAKE_LANCE_RETAIN_VERSIONS=3", {f"leaves {versions_left(LAKE_LANCE_RETAIN_VERSIONS='3')} versions"})
    for level in ["off", "debug"]:
        logged = program.run("maintain events.lance --yes --json", LAKE_LOG=level).stderr
        notes.add(f"LAKE_LOG={level}", {f"logs: {bool(logged)}"})
