"""Command lines and scripts: `docker run`, `torchrun` and `torch.distributed.launch`."""

import posixpath
import re

from . import containers, entry, shell
from .containers import Mount, Service
from .draft import Draft, JobDraft
from .fields import MisreadError

_SHORT = {"e": "env", "v": "volume", "w": "workdir", "m": "memory", "p": "publish", "u": "user", "h": "hostname"}
_SWITCHES = {"rm", "detach", "interactive", "tty", "init", "privileged", "publish-all", "read-only", "quiet"}
_SWITCHES |= {"oom-kill-disable", "no-healthcheck", "sig-proxy", "disable-content-trust", "use-api-socket"}
# trainup does these by itself.
_IMPLIED = {"rm", "detach", "interactive", "tty", "init", "net", "network", "runtime", "hostname", "quiet"}
_RESOURCES = {"shm-size": "resources.shm", "memory": "resources.memory"}
_SILENT = ("set", "echo", "fi", "done", "wait", "exit")


def read(draft: Draft, script: str) -> None:
    """A job comes after the one before it, unless that was sent to the background."""
    earlier = None
    for command in shell.commands(script, {}):
        words, program = command.words, posixpath.basename(command.words[0])
        is_docker = program in ("docker", "nvidia-docker", "podman")
        is_detached = command.is_background
        if entry.launcher_of(words):
            job = JobDraft("", env=dict(command.env))
            entry.read(draft, job, words)
            name = draft.add_job(job)
        elif is_docker and (words[1:2] == ["run"] or words[1:3] == ["container", "run"]):
            service = _docker_run(draft, words[words.index("run") + 1 :], command)
            job, name, is_detached = service.job, containers.add(draft, service), is_detached or service.is_detached
        else:
            if program not in _SILENT:
                shown = f" ({program})" if re.fullmatch(r"[a-z][a-z.-]{0,14}\d?", program) else ""
                draft.note(f"line {command.line}{shown} is not carried over.")
            continue
        _note_variables(draft, job, command.line)
        if command.needs_shell:
            draft.note(f"line {command.line}: no shell expands ~ or * for a job, or feeds it a file.")
        draft.run_after(name, [earlier] if earlier else [])
        earlier = earlier if is_detached else name


def _note_variables(draft: Draft, job: JobDraft, line: int) -> None:
    values = {**{key: str(value) for key, value in job.settings.items() if key != "command"}, **job.env}
    if names := [name for name, value in values.items() if shell.unexpanded(value)]:
        draft.note(f"line {line}: no shell fills in the variables in {', '.join(names)}. Write their values.")


def _docker_run(draft: Draft, words: list[str], command: shell.Command) -> Service:
    service, entrypoint = Service(JobDraft("")), []
    while words and words[0].startswith("-"):
        name, value = _option(words)
        job = service.job
        if name == "env":
            variable, has_value, text = value.partition("=")
            if has_value or variable in command.env:
                job.env[variable] = text if has_value else command.env[variable]
            else:
                draft.note(f"line {command.line}: {variable} has no value here. Add it to the job's env.")
        elif name == "volume":
            service.mounts.append(Mount.of(value))
        elif name == "mount":
            service.mounts.append(_long_mount(value))
        elif name in _RESOURCES:
            job.set(_RESOURCES[name], containers.docker_size(value))
        elif name == "cpus":
            job.set("resources.cpu", value)
        elif name == "gpus":
            containers.gpus(draft, job, value)
        elif name == "detach":
            service.is_detached = True
        elif name == "name":
            job.name = value
        elif name == "workdir":
            service.workdir = value
        elif name == "entrypoint":
            entrypoint = [value] if value else []
        elif name == "stop-timeout":
            job.set("stopGrace", f"{value}s")
        elif name == "publish":
            draft.note(f"line {command.line}: ports are not mapped. Ranks use random ones, on the host's network.")
        elif name not in _IMPLIED:
            draft.note(f"line {command.line}: docker's --{name} is not carried over.")
    if not words:
        raise MisreadError(f"the `docker run` in line {command.line} names no image")
    service.job.set("image", words[0])
    service.words = [*entrypoint, *words[1:]]
    return service


def _option(words: list[str]) -> tuple[str, str]:
    """Takes one option, with its value, off the front."""
    word = words.pop(0)
    if word.startswith("--"):
        name, has_value, value = word[2:].partition("=")
    elif (letters := word[1:].lstrip("ditPq")) and letters == word[1:]:
        name, has_value, value = _SHORT.get(letters[0], letters[0]), letters[1:], letters[1:].removeprefix("=")
    else:
        # In -dp, switches come before an option that takes a value.
        words[:0] = [f"-{letters}"] if letters else []
        return "detach" if "d" in word.removesuffix(letters) else "tty", ""
    return name, value if has_value or name in _SWITCHES or not words else words.pop(0)


def _long_mount(written: str) -> Mount:
    parts = {key: value for key, _, value in (part.partition("=") for part in written.split(","))}
    source = parts.get("source") or parts.get("src", "")
    target = parts.get("target") or parts.get("dst") or parts.get("destination", "")
    return Mount(source, target, parts.get("readonly", parts.get("ro", "false")) in ("", "true", "1"))
