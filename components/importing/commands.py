"""Command lines and scripts: `docker run`, `torchrun` and `torch.distributed.launch`."""

import posixpath
import re

from . import compose, entry, shell
from .draft import Draft, JobDraft, Json
from .fields import Fields, MisreadError

_SHORT = {"e": "env", "v": "volume", "w": "workdir", "m": "memory", "p": "publish", "u": "user", "h": "hostname"}
_SWITCHES = {"rm", "detach", "interactive", "tty", "init", "privileged", "publish-all", "read-only", "quiet"}
_SWITCHES |= {"oom-kill-disable", "no-healthcheck", "sig-proxy", "disable-content-trust", "use-api-socket"}
# trainup does these by itself.
_IMPLIED = {"rm", "detach", "interactive", "tty", "init", "net", "network", "runtime", "hostname", "quiet"}
_IN_COMPOSE = {"shm-size": "shm_size", "memory": "mem_limit", "cpus": "cpus", "gpus": "gpus", "workdir": "working_dir"}
_SILENT = ("set", "echo", "fi", "done", "wait", "exit")


def read(draft: Draft, script: str) -> None:
    """A job comes after the one before it, unless that was sent to the background."""
    earlier = None
    for command in shell.commands(script, {}):
        words, program = command.words, posixpath.basename(command.words[0])
        is_docker = program in ("docker", "nvidia-docker", "podman")
        job, is_detached = JobDraft(""), command.is_background
        if entry.launcher_of(words):
            job.env |= command.env
            entry.read(draft, job, words)
            name = draft.add_job(job)
        elif is_docker and (words[1:2] == ["run"] or words[1:3] == ["container", "run"]):
            service = _as_service(draft, job, words[words.index("run") + 1 :], command)
            name = compose.add_service(draft, job, Fields(service, "docker run"))
            is_detached = is_detached or "detach" in service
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


def _as_service(draft: Draft, job: JobDraft, words: list[str], command: shell.Command) -> Json:
    """The words after `docker run`, as a compose file would have them."""
    service: Json = {"volumes": []}
    while words and words[0].startswith("-"):
        name, value = _option(words)
        if name == "env":
            variable, has_value, text = value.partition("=")
            if has_value or variable in command.env:
                job.env[variable] = text if has_value else command.env[variable]
            else:
                draft.note(f"line {command.line}: {variable} has no value here. Add it to the job's env.")
        elif name in ("volume", "mount"):
            service["volumes"].append(value if name == "volume" else _long_mount(value))
        elif name in _IN_COMPOSE or name == "detach":
            service[_IN_COMPOSE.get(name, name)] = value
        elif name == "name":
            job.name = value
        elif name == "entrypoint":
            service["entrypoint"] = [value] if value else []
        elif name == "stop-timeout":
            service["stop_grace_period"] = f"{value}s"
        elif name == "publish":
            draft.note(f"line {command.line}: ports are not mapped. Ranks use random ones, on the host's network.")
        elif name not in _IMPLIED:
            draft.note(f"line {command.line}: docker's --{name} is not carried over.")
    if not words:
        raise MisreadError(f"the `docker run` in line {command.line} names no image")
    return {**service, "image": words[0], "command": words[1:]}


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


def _long_mount(written: str) -> Json:
    parts = {key: value for key, _, value in (part.partition("=") for part in written.split(","))}
    source = parts.get("source") or parts.get("src", "")
    target = parts.get("target") or parts.get("dst") or parts.get("destination", "")
    read_only = parts.get("readonly", parts.get("ro", "false")) in ("", "true", "1")
    return {"source": source, "target": target, "read_only": read_only}
