"""The programs that a stack needs on this machine."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..project import toolchain
from ..project.plugins import Plugin
from ..runs.run import Run
from ..targets.checks.findings import HERE, Finding, Place
from ..targets.profile import Profile

_PLACE = Place(HERE)


def examine(profile: Profile, runs: Mapping[str, Run]) -> Iterator[Finding]:
    yield _pulumi(profile.stack.folder)
    if "command" in profile.plugins:
        yield _program("ssh", ["-V"], "Install OpenSSH's client (openssh-client).")
    if "kubernetes" in profile.plugins:
        yield _program("kubectl", ["version", "--client"], "Install it: https://kubernetes.io/docs/tasks/tools/")
    builds = profile.uses_images and any(run.build for run in runs.values())
    if builds:
        yield _docker()
    for name in (*profile.plugins, *["docker"] * builds):
        if (plugin := Plugin.named(name)).find():
            yield _PLACE.ok("tools", f"the {name} plugin")
        else:
            remedy = f"If GitHub is out of reach, run `pulumi {' '.join(plugin.install_arguments)} --file FILE`."
            yield _PLACE.warning("tools", f"Pulumi's {name} plugin is missing, and `up` will download it.", remedy)


def _pulumi(project: Path) -> Finding:
    remedy = "Run `python -m trainup.project.toolchain` in the project's virtualenv."
    found = _program("pulumi", ["version"], remedy, toolchain.search_path(project))
    if found.state == "ok" and tuple(map(int, re.findall(r"\d+", found.message))) < toolchain.OLDEST:
        oldest = ".".join(map(str, toolchain.OLDEST))
        return _PLACE.problem("tools", f"{found.message} is older than {oldest}.", remedy)
    return found


def _docker() -> Finding:
    """Only a warning, since an image that has been built needs none."""
    remedy = "Start Docker, or set DOCKER_HOST. trainup:images are built on this machine."
    found = _program("docker", ["version", "--format={{.Server.Version}}"], remedy)
    return found if found.state == "ok" else replace(found, state="warning")


def _program(name: str, words: Sequence[str], remedy: str, path: str | None = None) -> Finding:
    if not (program := shutil.which(name, path=path)):
        return _PLACE.problem("tools", f"{name} is not on PATH.", remedy)
    quiet = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        # Outside the project, where the virtualenv's `pulumi` would make a folder for the state.
        done = subprocess.run(
            [os.path.abspath(program), *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=quiet,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return _PLACE.problem("tools", f"{program} does not run: {error}", remedy)
    said = (done.stdout + done.stderr).decode(errors="replace").strip()
    version = re.search(r"\d+(\.\d+)+", said)
    if done.returncode or not version:
        return _PLACE.problem("tools", f"{program} does not run: {said}", remedy)
    return _PLACE.ok("tools", f"{name} {version[0]}")
