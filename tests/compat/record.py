"""Records a release's surface and stores from its binary. `mise run compat record RELEASE` runs this."""

import sys
import tempfile
from pathlib import Path

import archive
import releases
import servers
import surface
import tours
from program import Program


def main(release):
    if release not in releases.RELEASES:
        sys.exit(f"{release} is not among the releases, which are {', '.join(releases.RELEASES)}")
    servers.use_only_loopback()
    (releases.DIRECTORY / release).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, servers.postgres() as postgres, servers.minio() as endpoint:

        def program():
            return Program(releases.binary(release), Path(tempfile.mkdtemp(dir=scratch)))

        for tour in tours.TOURS if release == releases.LAST else []:
            releases.recording(tour).write_text(surface.to_text(tours.take(tour, program(), postgres)))
        for catalog in releases.CATALOGS:
            server = postgres if catalog == "postgres" else None
            archive.write(
                releases.archive(release, catalog),
                releases.store_of(release),
                program(),
                archive.Bucket(endpoint),
                server,
            )


if __name__ == "__main__":
    main(sys.argv[1])
