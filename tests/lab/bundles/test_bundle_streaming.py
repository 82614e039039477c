"""Memory does not grow with an image's size, and a `create` that is killed leaves nothing that looks whole."""

import os
import sys
import tarfile

import pytest

from tests.support import kill_family, until

from .. import command_stand_in, packages
from ..cache import say
from ..registry import Layer, layer
from ..scenarios import Lab
from . import near_side

pytestmark = pytest.mark.extended
SIZES = 32, 1024
# The largest of the command and all that it starts.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)
"""
DELIVER = """
import pathlib, sys
from trainup import offline
from trainup.images.bundled import BundledImage
from trainup.images.crane import Crane
image = BundledImage.find(offline.loaded(pathlib.Path(sys.argv[1]), "dev"), sys.argv[2])
image.push(Crane(), "ghcr.io/copy/" + sys.argv[2])
assert sum(map(len, image.stream("amd64"))) > int(sys.argv[3]) << 20
"""


def filler(mebibytes) -> Layer:
    def write(path):
        entry = tarfile.TarInfo("filler")
        entry.size = mebibytes << 20
        with tarfile.open(path, "w") as tar, open("/dev/zero", "rb") as zeros:
            tar.addfile(entry, zeros)

    return layer(f"filler-{mebibytes}", write)


class NoLab(Lab):
    def environment(self):
        return {**os.environ, "PATH": os.pathsep.join(map(str, [*self.path, os.environ["PATH"]]))}


def test_memory_stays_flat_and_a_killed_create_leaves_no_archive(tmp_path):
    command_stand_in.install(tmp_path)
    programs = [os.path.dirname(sys.executable), tmp_path, packages.tools()]
    bundle, far, peaks = tmp_path / "dev.tar", str(tmp_path / "far"), {}
    create = ("trainup", "bundle", "create", str(bundle), "--distribution", "none")
    with near_side(NoLab(None, {}, "", programs), tmp_path) as (near, internet):
        near.create(target={"kind": "hosts", "runtime": "docker", "hosts": {"a": {"address": "192.0.2.1"}}})
        near.set_jobs({"job": {"command": "true", "image": "none:yet"}})
        process = near.start(*create)
        until(lambda: list(tmp_path.glob(".dev.tar.partial/*/tmp*")))
        kill_family(process.pid)
        process.communicate()
        assert not bundle.exists()
        for size in SIZES:
            internet.add(image := f"filler/of:{size}", [filler(size)])
            near.set_jobs({"job": {"command": "true", "image": image}})
            steps = {
                "create": create,
                "load": ("trainup", "bundle", "load", str(bundle), far),
                "deliver": ("python", "-c", DELIVER, far, image, str(size)),
            }
            for step, words in steps.items():
                peaks[step, size] = near.run("python", "-c", MEASURE, *words, data=True, timeout=1800)
            assert internet.tags()[f"copy/{image}"] == internet.tags()[image]
    say(f"peak MiB by step and by the image's MiB: {peaks}")
    assert not list(tmp_path.glob(".*partial"))
    assert all(peaks[step, SIZES[1]] < peaks[step, SIZES[0]] + 32 for step in steps)
    bundle.unlink()
