"""The stack's images, as one OCI layout: with all platforms, the same digests, and each shared layer once."""

import json
from collections.abc import Mapping, Sequence

from ..images import building
from ..images.access import Access
from ..images.builds import Build
from ..images.crane import Crane, RegistryError
from ..images.mirrors import rewrite
from ..images.needs import Need
from ..images.references import parse
from ..runs.run import Run
from ..spec.problems import Problem, refuse_any
from ..targets.profile import Profile
from . import progress
from .contents import Contents, require_plugin


def add(contents: Contents, profile: Profile, runs: Mapping[str, Run], *, upstream: bool) -> None:
    """A built image travels as it was built, so its bases stay behind."""
    settings = profile.stack.settings
    needs = [need for need in profile.images(runs) if need.jobs or not need.path.startswith("images.")]
    builds = {run.build.name: run.build for run in runs.values() if run.build and profile.uses_images}
    if not needs and not builds:
        return
    crane = Crane(Access.of(settings, profile.stack.folder))
    contents.add_program(crane.program)
    if needs:
        _add_published(contents, needs, crane, upstream)
    for build in builds.values():
        _add_built(contents, build, settings.mirrors, crane, upstream)
    registries = sorted({parse(need.source).registry for need in needs if need.source == need.pulled})
    if registries and not profile.loads_images:
        unmapped = ", ".join(registries)
        contents.notes.append(f"The images of {unmapped} have no registry to go to. Name one under trainup:mirrors.")


def _add_built(contents: Contents, build: Build, mirrors: Mapping[str, str], crane: Crane, upstream: bool) -> None:
    """The one that is in its registry, if that is in reach: a new build would not be the one that was tested."""
    file = contents.place(f"built/{build.archive.name}")
    names = [None if upstream else build.in_registry(mirrors), build.in_registry({})]
    with progress.filling(f"Fetching or building {build.name}", file.parent):
        for name in dict.fromkeys(filter(None, names)):
            if not _complaint(crane, name):
                crane.pull(name, build.image.platform, file)
                return
        mirrored = {rewrite(base, mirrors) for base in build.bases} - {*build.bases}
        reachable = {} if upstream or any(_complaint(crane, each) for each in mirrored) else mirrors
        builder = building.Builder(build, reachable, crane.access, require_plugin)
        content = builder.for_hosts({None}).carry_out()
        with file.open("wb") as archive:
            archive.writelines(building.stream(build, content))


def _add_published(contents: Contents, needs: Sequence[Need], crane: Crane, upstream: bool) -> None:
    layout = contents.scratch / "images"
    found = {need: _source(crane, need, upstream) for need in needs}
    refuse_any(each for each in found.values() if isinstance(each, Problem))
    for need, source in found.items():
        assert isinstance(source, str)
        with progress.filling(f"Fetching {need.source}", layout):
            crane.run(["pull", "--format=oci", source, layout], [source])
        descriptor = json.loads((layout / "index.json").read_bytes())["manifests"][-1]
        contents.images[need.source] = {key: descriptor[key] for key in ("mediaType", "digest", "size")}
    named = "org.opencontainers.image.ref.name"
    manifests = [{**descriptor, "annotations": {named: name}} for name, descriptor in contents.images.items()]
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    contents.add_folder("images", layout)


def _source(crane: Crane, need: Need, upstream: bool) -> str | Problem:
    """Its own registry comes first: the stack's mirror is often on the far side."""
    complaints = []
    for image in dict.fromkeys([need.source, *([] if upstream else [need.pulled])]):
        if (complaint := _complaint(crane, image)) is None:
            return image
        complaints.append(complaint)
    return Problem(need.path, "; and ".join(each.message for each in complaints) + ".", complaints[0].remedy)


def _complaint(crane: Crane, image: str) -> Problem | None:
    if parse(image).registry in crane.access.unseen:
        return Problem("", f"{image} is in a registry with lookUp: false", "Take that out of trainup:registries.")
    try:
        return None if crane.digest(image) else Problem("", f"{image} does not exist", "Check its name and tag.")
    except RegistryError as error:
        return Problem("", f"{image} cannot be read: {error.said}", error.remedy)
