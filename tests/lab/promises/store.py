"""python -m tests.lab.promises.store COMMIT [KIND...]: store what that release writes, under tests/releases."""

import sys
import tempfile
from pathlib import Path

from tests.releases import stored
from tests.support import CHECKOUT

from ..cache import CACHE, say
from . import places, released, stored_clusters, stored_machines


def store(commit: str, kind: str, folder: Path) -> Path:
    with places.start(kind, folder) as place:
        released.bring_up(place, commit)
        project, lab = place.project, place.lab
        entries, values = stored.take_project(project), stored.own_values(project)
        if kind == "local":
            entries += stored.take_records("project", project.folder, ".trainup/local/dev")
        elif kind in stored_clusters.MANIFESTS:
            entries += stored_clusters.take(lab, kind, entries)
            values |= stored_clusters.values(lab)
        else:
            entries += stored_machines.take(lab)
            values |= stored_machines.values(lab)
    file = stored.write(commit, kind, entries, values)
    if left := [path for path in (folder, CACHE, CHECKOUT, Path.home()) if f"{path}/" in file.read_text()]:
        sys.exit(f"{file} still names {left[0]}. Add that to the values that are replaced.")
    return file


if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[2:]) <= set(places.PLACES):
        sys.exit(f"{__doc__}\nKinds: {', '.join(places.PLACES)}")
    for each in sys.argv[2:] or places.PLACES:
        with tempfile.TemporaryDirectory() as scratch:
            say(f"wrote {store(sys.argv[1], each, Path(scratch))}")
