"""The order of an `up`'s dealings with registries, which are a map here. tests/lab has the real ones."""

from pathlib import Path

import pytest

from trainup.images.crane import Crane, RegistryError
from trainup.images.needs import NodeImages, listed
from trainup.images.resolve import Resolver
from trainup.offline import LoadedBundle
from trainup.spec.problems import Refusal, refusal
from trainup.targets.preparation import prepare

OLD, NEW = (f"sha256:{letter * 64}" for letter in "ab")
SOURCE, PULLED = "example.com/team/torch:1", "mirror.example.com/team/torch:1"
CONFIG = {
    "target": {"kind": "hosts", "runtime": "docker", "hosts": {"a": {"address": "192.0.2.11"}}},
    "jobs": {"j": {"command": "true", "image": SOURCE}},
    "mirrors": {"*": "mirror.example.com"},
}


class World(NodeImages):
    def __init__(self, folder):
        self.folder, self.tags, self.is_preview = folder, {}, False
        self.commands, self.said, self.pinned = [], [], None

    def needs(self, runs, *, with_platform):
        return listed([(SOURCE, f"jobs.{job}.image", job) for job in runs], CONFIG["mirrors"])

    def may_have(self, image):
        return False

    def info(self, text, **_):
        self.said.append(text)

    warn = info

    def crane(self, words, *_, **__):
        self.commands.append(words[0])
        if words[0] in ("copy", "push"):
            self.tags[words[2]] = NEW
        elif words[1] not in self.tags:
            raise RegistryError("crane failed", "MANIFEST_UNKNOWN")
        return self.tags.get(words[1], "")

    def up(self, bundle=None, *, starts=True, **settings):
        self.commands.clear()
        prepared = prepare("p", "s", self.folder, CONFIG | settings)
        resolver = Resolver(prepared.stack.settings, self.folder, bundle, self, self, print, self.is_preview, False)
        self.pinned = resolver.resolve(prepared.runs, ["j"] * starts).get("j")
        assert not {"copy", "push", "tag"} & set(self.commands)
        resolver.provide()


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path)
    monkeypatch.setattr("trainup.images.resolve.find_or_fetch", lambda *_, **__: Path("crane"))
    monkeypatch.setattr(Crane, "run", world.crane)
    return world


@pytest.fixture
def bundle(tmp_path):
    return LoadedBundle(tmp_path, {"images": {SOURCE: {"digest": NEW}}})


def test_a_new_run_is_pinned_to_what_its_mirror_has(world):
    world.tags = {PULLED: OLD, SOURCE: NEW}
    world.up()
    assert (world.pinned, world.commands) == ({PULLED: OLD}, ["digest"])


def test_an_image_that_the_mirror_lacks_is_refused_or_copied_on_request(world):
    world.tags = {SOURCE: NEW}
    with pytest.raises(Refusal, match="set trainup:fillMirrors"):
        world.up()
    world.up(fillMirrors=True)
    assert world.pinned == {PULLED: NEW} and world.tags[PULLED] == NEW


def test_a_registry_that_is_not_to_be_looked_up_is_not(world):
    world.up(registries=[{"server": "mirror.example.com", "lookUp": False}])
    assert (world.pinned, world.commands) == ({}, [])


def test_a_preview_copies_nothing_and_notes_no_delivery(world, bundle):
    world.is_preview = True
    world.up(bundle)
    assert (world.pinned, world.tags, list(bundle.folder.iterdir())) == ({PULLED: NEW}, {}, [])
    assert world.said[-1].startswith(f"Would copy {SOURCE} from the bundle")


def test_a_bundle_is_delivered_once_and_a_tag_that_the_site_moves_stays_moved(world, bundle):
    world.up(bundle, starts=False)
    assert world.tags == {PULLED: NEW}
    world.up(bundle, starts=False)
    assert world.commands == []
    world.tags[PULLED] = OLD
    world.up(bundle)
    assert world.pinned == world.tags == {PULLED: OLD}


def test_only_filling_cannot_do_without_crane(world, monkeypatch):
    def absent(*_, **__):
        raise refusal("", "crane is not installed.", "Install it.")

    monkeypatch.setattr("trainup.images.resolve.find_or_fetch", absent)
    world.up()
    assert f"{PULLED} is not checked, and is pulled by tag" in world.said[0]
    with pytest.raises(Refusal, match="crane is not installed"):
        world.up(fillMirrors=True)
