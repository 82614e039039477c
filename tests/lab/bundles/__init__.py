"""The two sides of a bundle: one machine with all the sources, and a user with an empty home in a lab."""

import json
import re
import shlex
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import Project, until
from trainup.bundle import debs, wheels
from trainup.bundle.contents import Contents
from trainup.bundle.platforms import HostSystem, Platform
from trainup.node.system import os_release

from .. import packages
from ..cache import cached, locked, say
from ..hosts import LAPTOP, mirror
from ..registry import Internet, busybox_layer, layer
from ..sandbox import Sandbox

DISTRIBUTION = "{ID}-{VERSION_ID}".format(**os_release())
PASSPHRASE = {"PULUMI_CONFIG_PASSPHRASE": "of this side alone"}
_ON_HOSTS = "python3-venv", "samba", "cifs-utils", "rclone", "fuse3", "docker.io"


@contextmanager
def near_side(lab, folder, *, with_packages=False):
    """Yields a project on a machine that cannot reach the lab, and that machine's public registries."""
    with Sandbox("near") as sandbox:
        internet = Internet(sandbox)
        if with_packages:
            _serve_packages(sandbox)
        env = {name: value for name, value in lab.environment().items() if not name.startswith(("PIP_", "PULUMI_"))}
        env |= {**internet.env, **PASSPHRASE, "PULUMI_HOME": str(folder / "pulumi-home")}
        env |= {"PIP_FIND_LINKS": str(_own_wheels()), "PIP_INDEX_URL": (folder / "no-index").as_uri()}
        project = Project(folder / "near", env, sandbox)
        try:
            yield project, internet
        finally:
            project.close()


def far_side(lab, bundle: Path, **env) -> Project:
    """Does what `create` and the loader tell the user to, up to `pulumi up`, with the system's Python alone."""
    (home := bundle.with_name("empty home")).mkdir()
    shell = Project(home, {"HOME": str(home), "PATH": "/usr/bin:/bin", **PASSPHRASE, **env}, lab.sandbox)
    assert not lab.sandbox.run(["ip", "route", "show", "default"])
    shell.run("python3", "-c", "import trainup", code=None)
    shell.run("tar", "-xf", str(bundle), "load.pyz")
    printed = timed(shell.run, "python3", "load.pyz", str(bundle), "my project")
    enter, activate, select, up = (line.strip() for line in printed.splitlines() if line.startswith("    "))
    assert up == "pulumi up --yes"
    show = shlex.join(["python", "-c", "import json, os; print(json.dumps(dict(os.environ)))"])
    activated = shell.run("bash", "-ec", f"{enter}; {activate}; {select} >&2; {show}", data=True)
    return Project(home / "my project", activated, lab.sandbox)


def timed(command, *words, **options) -> str:
    began, said = time.monotonic(), command(*words, **{"timeout": 1800, **options})
    say(f"{words} took {time.monotonic() - began:.1f} s:\n{said}")
    return said


def switch_off_the_mirrors(lab):
    listening = ["ss", "-Hltnp", "sport = 8000"]
    lab.sandbox.run(["sh", "-c", 'kill "$0"', *re.findall(r"pid=(\d+)", lab.sandbox.run(listening))])
    until(lambda: not lab.sandbox.run(listening), 60, what="the mirrors to end")
    lab.registry.stop()


def python_image():
    """The layers and settings of an image with a Python and no torch, a tenth of the size."""
    prefix = packages.torch_env()

    def write(tar):
        libraries = [path for name in ("z", "ssl", "crypto", "ffi") for path in prefix.glob(f"lib/lib{name}.so*")]
        paths = [*prefix.glob("bin/python*"), *prefix.glob("lib/python3.*"), *libraries]
        packages.run(["tar", "-C", "/", "--exclude=site-packages", "-cf", tar, *(p.relative_to("/") for p in paths)])

    return [busybox_layer(), layer("python-alone", write, str(prefix))], {"Env": [f"PATH={prefix}/bin:/bin"]}


def _serve_packages(sandbox):
    """At the address that the stack names. The lab's own apt mirror lacks the packages' dependencies."""
    (top := sandbox.folder / "served").mkdir()
    served = {"debian": _debian(), "pypi": mirror.build() / "pypi", "nvidia": mirror.build() / "nvidia"}
    for name, folder in served.items():
        (top / name).symlink_to(folder)
    sandbox.run(["ip", "address", "add", f"{LAPTOP}/32", "dev", "lo"])
    sandbox.spawn("mirror", [sys.executable, "-m", "http.server", "-b", LAPTOP, "-d", top, "8000"])
    until(lambda: sandbox.run(["ss", "-Hltn", "sport = 8000"]), 60, what="the mirrors")


def _debian():
    def fetch(contents):
        with locked("apt"):
            debs.add(contents, HostSystem.named(DISTRIBUTION), _ON_HOSTS, [], "")

    return _gathered("debian", fetch, packages.run(["dpkg-query", "--show", *mirror.REMOVABLE, "libc6"]))


def _own_wheels():
    def fetch(contents):
        wheels.add_own(contents, Platform.like_this_one(), ())
        del contents.files[next(iter(contents.files))]  # trainup's own

    return _gathered("wheels", fetch, wheels.own_requirements())


def _gathered(name, fetch, recipe):
    """Fetched from this machine's real sources, by the code under test, and only once."""

    def build(folder):
        (folder / "scratch").mkdir(parents=True)
        fetch(contents := Contents(folder / "scratch"))
        for path in contents.files.values():
            path.rename(folder / path.name)
        shutil.rmtree(folder / "scratch")

    return cached(f"bundles/{name}", build, recipe)


def index_of(project, bundle) -> dict:
    return json.loads(project.trainup("bundle", "list", "--json", str(bundle)))
