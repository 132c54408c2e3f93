"""Packs a store into one file, and puts it back.

A catalog and a table with cold files both hold full URIs, so a store only opens where it was written. The committed
ones were therefore written to a bucket, which is the same place on every MinIO. Files keep their times, since Lance's
cleanup compares them with the times in the manifests.
"""

import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import servers


class Bucket:
    root = "s3://lake-compat"

    def __init__(self, endpoint):
        self.name = self.root.removeprefix("s3://")
        self.s3 = servers.client("s3", endpoint)
        self.s3.meta.events.register("before-sign.s3.PutObject", self._set_time)
        with suppress(self.s3.exceptions.BucketAlreadyOwnedByYou):
            self.s3.create_bucket(Bucket=self.name)

    def _set_time(self, request, **_):
        request.headers["X-Minio-Source-Mtime"] = datetime.fromtimestamp(self._time, UTC).isoformat()

    def _list(self):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [file for page in pages for file in page.get("Contents", [])]

    def empty(self):
        self.remove(self.times())

    def remove(self, paths):
        if keys := [{"Key": path} for path in paths]:
            self.s3.delete_objects(Bucket=self.name, Delete={"Objects": keys})

    def times(self):
        return {file["Key"]: file["LastModified"].timestamp() for file in self._list()}

    def read(self, path):
        return self.s3.get_object(Bucket=self.name, Key=path)["Body"].read()

    def write(self, path, content, time):
        self._time = time
        self.s3.put_object(Bucket=self.name, Key=path, Body=content)


class Directory:
    def __init__(self, path):
        self.root = path

    def empty(self):
        shutil.rmtree(self.root, ignore_errors=True)

    def remove(self, paths):
        for path in paths:
            (self.root / path).unlink()
        for directory, _, _ in os.walk(self.root, topdown=False):
            if not os.listdir(directory):
                os.rmdir(directory)

    def times(self):
        return {
            str(path.relative_to(self.root)): path.stat().st_mtime for path in self.root.rglob("*") if path.is_file()
        }

    def read(self, path):
        return (self.root / path).read_bytes()

    def write(self, path, content, time):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content)
        os.utime(self.root / path, (time, time))


def write(path, kind, lake, place, postgres=None):
    """Has `lake` write a store of the class `kind` to `place`, and packs it. With no `postgres`, it uses SQLite."""
    place.empty()
    if postgres:
        lake.env["LAKE_CATALOG_URL"] = postgres.new_database()
    store = kind(lake, place.root)
    store.write()

    members = {f"files/{name}": (place.read(name), time) for name, time in sorted(place.times().items())}
    members["notes.json"] = json.dumps(store.notes, indent=1).encode(), 0
    if postgres:
        members["catalog.sql"] = dump(lake.env["LAKE_CATALOG_URL"]), 0
    else:
        for file in Path(lake.env["LAKE_HOME"]).glob("catalog.db*"):
            if file.is_file():
                members[file.name] = file.read_bytes(), 0
    with tarfile.open(path, "w:gz") as archive:
        for name, (content, time) in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), time
            archive.addfile(member, io.BytesIO(content))


def restore(path, kind, lake, place, postgres):
    """The packed store, at `place` again and with its catalog where `lake` will look."""
    store, times, present = kind(lake, place.root), {}, place.times()
    with tarfile.open(path) as archive:
        for member in archive:
            content = archive.extractfile(member).read()
            if member.name.startswith("files/"):
                name = member.name.removeprefix("files/")
                # Most files are as the last test found them, and writing them all again would take longer than a test.
                if abs(present.get(name, 0) - member.mtime) >= 0.002:
                    place.write(name, content, member.mtime)
                times[name] = member.mtime
            elif member.name == "notes.json":
                store.notes = json.loads(content)
            elif member.name == "catalog.sql":
                url = lake.env["LAKE_CATALOG_URL"] = postgres.new_database()
                load = [
                    "psql",
                    "--no-psqlrc",
                    "--quiet",
                    "--single-transaction",
                    "--set=ON_ERROR_STOP=1",
                    "--file=-",
                    url,
                ]
                subprocess.run(load, input=content, stdout=subprocess.DEVNULL, check=True)
            else:
                Directory(Path(lake.env["LAKE_HOME"])).write(member.name, content, member.mtime)
    place.remove(present.keys() - times.keys())
    assert all(abs(time - times[name]) < 0.002 for name, time in place.times().items()), "the files lost their times"
    return store


def dump(url):
    """SQL that any version of PostgreSQL loads: without the session's settings and psql's own commands."""
    # pg_dump refuses a server that is newer than itself, so it is taken from beside the server.
    program = Path(shutil.which("initdb")).resolve().with_name("pg_dump")
    done = subprocess.run([program, "--no-owner", "--no-privileges", "--inserts", url], capture_output=True, check=True)
    return re.sub(rb"(?m)^(SET |--|\\).*\n", b"", done.stdout)
