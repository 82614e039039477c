"""What `docker run` and a compose service have in common."""

import posixpath
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from . import entry
from .draft import Draft, JobDraft, put, size

_IDLE = ("sleep", "tail", "sshd", "bash", "sh")


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    read_only: bool = False

    @classmethod
    def of(cls, written: str) -> "Mount":
        source, _, rest = written.partition(":")
        target, _, options = rest.partition(":")
        return cls(source, target, "ro" in options.split(",")) if rest else cls("", source)

    @property
    def project_folder(self) -> str | None:
        for here in ("$PWD", "${PWD}", "$(pwd)", "`pwd`"):
            if self.source.startswith(here):
                return posixpath.normpath(f".{self.source.removeprefix(here)}")
        return posixpath.normpath(self.source) if self.source.startswith((".", "~")) else None


@dataclass
class Service:
    job: JobDraft
    words: list[str] = field(default_factory=list)
    workdir: str | None = None
    mounts: list[Mount] = field(default_factory=list)
    is_detached: bool = False


def add(draft: Draft, service: Service, replicas: int | None = None) -> str:
    """Returns the name of the job that it became, or became a node of."""
    job, words, who = service.job, service.words, service.job.name or "a container"
    code = {mount.target.rstrip("/"): folder for mount in service.mounts if (folder := mount.project_folder)}
    job.node_rank = next((job.env[name] for name in ("NODE_RANK", "PET_NODE_RANK", "RANK") if name in job.env), None)
    # WORLD_SIZE counts ranks, which are nodes only if no launcher starts several.
    ranks = "" if re.search(r"torchrun|torch\.distributed", " ".join(words)) else job.env.get("WORLD_SIZE", "")
    if replicas == 0:
        job.set("enabled", False)
    if (nodes := job.env.get("PET_NNODES") or ranks).isdecimal():
        job.set("nodes", int(nodes))
    elif replicas:
        job.set("nodes", replicas)
    if not words:
        draft.note(f"{who} runs its image's own command. Add script or command to the job.")
    elif posixpath.basename(words[0]) in _IDLE and not (words[0].endswith("sh") and len(words) > 1):
        job.set("hold", True)
        draft.note(f"{who} only waits, so the job holds its nodes open. Give it a script instead.")
    elif entry.read(draft, job, words, entry.Container(service.workdir, code=code)) and "nodes" in job.settings:
        job.node_rank = job.node_rank or (None if replicas else f"of {job.name}")
    for mount in service.mounts:
        _mount(draft, job, mount)
    return draft.add_job(job)


def _mount(draft: Draft, job: JobDraft, mount: Mount) -> None:
    folder = mount.project_folder
    if mount.target == "/dev/shm" or not mount.source or (not folder and "$" in mount.source):
        draft.note(f"the mount at {mount.target} is not carried over.")
    elif folder and "code" in job.settings and PurePosixPath(job.settings["code"]).is_relative_to(folder):
        draft.note(f"{folder} is shipped as code, not mounted at {mount.target}. Write results to $TRAINUP_OUTPUT.")
    elif folder:
        draft.add_volume(posixpath.basename(mount.target), {"mount": mount.target, "files": {".": folder}})
    elif not mount.source.startswith("/"):
        name = draft.add_volume(mount.source, {"mount": mount.target})
        draft.note(f"the volume {name} is a new one. Docker's volume of that name is not copied.")
    else:
        bind = {"path": mount.source, "mount": mount.target} | ({"readOnly": True} if mount.read_only else {})
        binds = draft.target.get("docker", {}).get("mounts", [])
        draft.target = {"kind": "hosts", "runtime": "docker"} | draft.target
        put(draft.target, "docker.mounts", binds if bind in binds else [*binds, bind])


def docker_size(text: str | None) -> str | int | None:
    """Docker's units are binary, however they are written."""
    return size(text and text.lower().replace(" ", "").removesuffix("b"))


def gpus(draft: Draft, job: JobDraft, written: str) -> None:
    """Takes a number, `all`, or a list of devices."""
    wanted = written.strip("\"'").removeprefix("count=").partition(",capabilities")[0]
    if wanted.startswith("device="):
        job.set("resources.gpu", wanted.count(",") + 1)
    elif wanted.isdecimal():
        job.set("resources.gpu", int(wanted))
    else:
        draft.note(f"{job.name or 'a container'} takes all GPUs. Set resources.gpu to their number.")
