"""From a command line to a job's entry point and scale."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from . import shell
from .draft import Draft, JobDraft, literal, mounted_at
from .fields import MisreadError

_LAUNCH, _RUN = "torch.distributed.launch", "torch.distributed.run"
_SWITCHES = {"standalone", "module", "m", "no-python", "run-path", "use-env", "virtual-local-rank"}
# Where and how the nodes meet is trainup's to decide.
_RENDEZVOUS = {"master-addr", "master-port", "local-addr", "standalone", "rdzv-backend", "rdzv-endpoint", "rdzv-id"}
_PET = ("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MAX_RESTARTS")
_KNOWN = sorted({*_SWITCHES, *_RENDEZVOUS, "nnodes", "nproc-per-node", "node-rank", "max-restarts", "rdzv-conf"})


@dataclass(frozen=True)
class Container:
    """Where a command runs. Its files are the image's, except under the mounts."""

    workdir: str | None = None
    volumes: Mapping[str, str] = field(default_factory=dict)
    """Mount points, and the names of their volumes."""
    code: Mapping[str, str] = field(default_factory=dict)
    """Mount points, and the project's folders that are mounted there."""


def read(draft: Draft, job: JobDraft, words: list[str], container: Container | None = None) -> bool:
    """Returns whether the command starts its own ranks."""
    if container and (inner := _only_command(words, job.env)):
        folder, command = inner
        job.env |= command.env
        workdir = posixpath.join(container.workdir or "", folder) if folder else container.workdir
        return read(draft, job, command.words, Container(workdir, container.volumes, container.code))
    if found := launcher_of(words):
        module, rest = found
        options, rest = _options(rest)
        if not rest:
            raise MisreadError(f"the command of {job.name or 'torchrun'} names no script")
        switches = {name for name in options if name in _SWITCHES}
        _scale(draft, job, options)
        passes_rank = module == _LAUNCH and "use-env" not in switches
        how = "--no-python" if "no-python" in switches else "-m" if switches & {"m", "module"} else None
        _entry(draft, job, how, rest, container, passes_rank=passes_rank)
        return True
    job.set("procsPerNode", 1)
    if _is_python(words[0]) and (rest := _after_python(words)) and (rest[0] == "-m" or not rest[0].startswith("-")):
        how = "-m" if rest[0] == "-m" else None
        _entry(draft, job, how, rest[bool(how) :] or [""], container, passes_rank=False)
    else:
        job.set("command", [literal(word) for word in words])
        job.set("procsPerNode", job.procs)
        draft.note(f"the command of {job.name} is kept as it is. It runs once on each node, with the PET_* variables.")
    return False


def _is_python(word: str) -> bool:
    return re.fullmatch(r"python[\d.]*", posixpath.basename(word)) is not None


def _after_python(words: list[str]) -> list[str]:
    return words[2:] if words[1:2] == ["-u"] else words[1:]


def launcher_of(words: list[str]) -> tuple[str, list[str]] | None:
    if posixpath.basename(words[0]) == "torchrun":
        return _RUN, words[1:]
    rest = _after_python(words) if _is_python(words[0]) else []
    return (rest[1], rest[2:]) if rest[:1] == ["-m"] and rest[1:2] in ([_LAUNCH], [_RUN]) else None


def _only_command(words: list[str], env: Mapping[str, str]) -> tuple[str | None, shell.Command] | None:
    """The one Python command of `sh -c ...`, with the folder that it changes to first."""
    if len(words) != 3 or posixpath.basename(words[0]) not in ("sh", "bash") or not re.fullmatch(r"-\w*c", words[1]):
        return None
    every = list(shell.commands(words[2], env))
    if any(each.needs_shell or each.is_redirected for each in every):
        return None
    found = [each for each in every if each.words[0] not in ("set", "echo")]
    folder = found.pop(0).words[1] if found and found[0].words[0] == "cd" and len(found[0].words) == 2 else None
    if len(found) != 1 or not (launcher_of(found[0].words) or _is_python(found[0].words[0])):
        return None
    arguments = _options(launcher[1])[1] if (launcher := launcher_of(found[0].words)) else found[0].words
    # What only the shell can fill in must stay with the shell.
    return None if any(map(shell.unexpanded, [*arguments, *found[0].env.values()])) else (folder, found[0])


def _options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    options, rest = {}, list(words)
    while rest and rest[0].startswith("-"):
        written, has_value, value = rest.pop(0).partition("=")
        name = written.lstrip("-").replace("_", "-")
        # torchrun takes any beginning of an option that fits only one.
        fitting = [known for known in _KNOWN if known.startswith(name)]
        name = fitting[0] if len(fitting) == 1 and written.startswith("--") else name
        if name:
            options[name] = value if has_value or name in _SWITCHES or not rest else rest.pop(0)
    return options, rest


def _scale(draft: Draft, job: JobDraft, options: dict[str, str]) -> None:
    job.set("procsPerNode", job.procs)
    given = {name.removeprefix("PET_").lower().replace("_", "-"): job.env[name] for name in _PET if name in job.env}
    options = given | options
    job.node_rank = options.pop("node-rank", job.node_rank)
    for name, value in options.items():
        setting = {"nnodes": "nodes", "nproc-per-node": "procsPerNode", "max-restarts": "restarts"}.get(name)
        if name == "nnodes" and re.fullmatch(r"\d+:\d+", value):
            value = value.partition(":")[2]
            draft.note(f"an elastic number of nodes is not carried over; the job has {value}.")
        if setting and re.fullmatch(r"[0-9]{1,6}", value):
            job.set(setting, int(value))
        elif name == "nproc-per-node" and value in ("auto", "gpu"):
            job.set("procsPerNode", "auto")
        elif setting:
            draft.note(f"--{name} is not a number here. Check the job's {setting}.")
        elif name not in _RENDEZVOUS | _SWITCHES or name in ("run-path", "virtual-local-rank"):
            draft.note(f"torchrun's --{name} is not carried over.")


def _entry(
    draft: Draft, job: JobDraft, how: str | None, words: list[str], container: Container | None, *, passes_rank: bool
) -> None:
    target, arguments = words[0], [literal(word) for word in words[1:]]
    job.name = job.name or (
        target.rpartition(".")[2] if how == "-m" else posixpath.splitext(posixpath.basename(target))[0]
    )
    job.set("args", arguments)
    if how == "--no-python" or (container and not _from_mounts(job, how, target, container)):
        if container and container.workdir:
            target = target if how else posixpath.normpath(posixpath.join(container.workdir, target))
            draft.note(f"{job.name} no longer starts in {container.workdir}. Check its relative paths.")
        launcher = ["python", "-m", _LAUNCH] if passes_rank else ["torchrun"]
        job.set("command", [*launcher, *filter(None, [how]), literal(target)])
        return
    if not container:
        job.set("module" if how else "script", literal(target))
    if passes_rank:
        job.set("launcher", "torch-launch")


def _from_mounts(job: JobDraft, how: str | None, target: str, container: Container) -> bool:
    path = posixpath.normpath(posixpath.join(container.workdir or "", "" if how else target))
    if found := mounted_at(path, container.code):
        folder, within = found
        job.set("code", posixpath.normpath(folder + within) if how else folder)
        job.set("module" if how else "script", target if how else posixpath.normpath(folder + within))
    elif not how and (found := mounted_at(path, container.volumes)):
        job.set("script", f"${{volumes.{found[0]}}}{found[1]}")
    return found is not None and not (how and "module" not in job.settings)
