"""What each host is asked to prepare and to start, as plain data."""

from collections.abc import Mapping
from typing import Any

from pydantic import SecretStr

from ...images import mirrors, references
from ...node.protocol import TORCH_LAUNCHERS
from ...node.provision.system import Json
from ...runs.run import Run
from ...spec.base import reveal
from ...spec.job import DEFAULT_IMAGE
from ...spec.machines import Host
from ...spec.settings import Settings
from . import built_images


def source_image(run: Run) -> str:
    return references.pinned(run.job.image or DEFAULT_IMAGE, run.image_digest)


def image(run: Run, settings: Settings) -> str | None:
    """The name that it is pulled by; None for a job that runs as processes."""
    if settings.target.runtime == "process":
        return None
    if run.bundled:
        return run.bundled.local_name
    if run.build and built_images.is_loaded(run, settings):
        return run.build.local_name
    return references.pinned(mirrors.rewrite(run.job.image or DEFAULT_IMAGE, settings.mirrors), run.image_digest)


def preparation(run: Run, settings: Settings, host: Host) -> Json:
    """What is under `secrets` is masked in the host's complaints."""
    if name := image(run, settings):
        logins = settings.target.docker.logins.items()
        plain = {at: {"username": reveal(login.username), "password": reveal(login.password)} for at, login in logins}
        return {"image": name, "loaded": built_images.is_loaded(run, settings), "secrets": {"logins": plain}}
    if host.python:
        return {"python": host.python, "needsTorch": not run.command}
    main, extra = settings.target.packages.pip_index, settings.target.packages.pip_extra_indexes
    return {
        "requirements": run.requirements,
        "indexes": {"main": reveal(main), "extra": [reveal(index) for index in extra]},
        "secrets": [reveal(index) for index in (main, *extra) if isinstance(index, SecretStr)],
    }


def container(run: Run, settings: Settings) -> Json | None:
    if not (name := image(run, settings)):
        return None
    resources = run.job.resources
    mounts = [_mount(each.mount, each.mount, "ro" in each.options) for each in settings.volumes.values()]
    mounts += [_mount(each.path, each.mount or each.path, each.read_only) for each in settings.target.docker.mounts]
    limits = {"cpus": resources.cpu, "memory": resources.memory, "shm": resources.shm}
    has_ssh = run.job.hold or run.job.launcher not in TORCH_LAUNCHERS
    return {"image": name, **limits, "mounts": mounts, "account": has_ssh}


def _mount(path: str, mount: str, read_only: bool) -> Mapping[str, Any]:
    return {"path": path, "mount": mount, "readOnly": read_only}
