"""A stack as a release left it, with one job running and one ended: its project, its state and the target's records.

A stored stack has one JSON object on each line. What belongs to the machine that wrote it is replaced by @NAME@.
"""

import fcntl
import json
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from . import FOLDER

FORMAT = 1
HARMFUL = ("delete", "replace", "create-replacement", "delete-replaced")


def own_values(project) -> dict[str, str]:
    return {"PROJECT": str(project.folder), "VENV": sys.prefix}


def write(release: str, kind: str, entries: list[dict], values: dict[str, str]) -> Path:
    text = "".join(json.dumps(each, sort_keys=True) + "\n" for each in [{"format": FORMAT}, *entries])
    for name, value in sorted(values.items(), key=lambda each: -len(each[1])):
        text = text.replace(value, f"@{name}@")
    file = FOLDER / release / f"{kind}.jsonl"
    file.parent.mkdir(exist_ok=True)
    file.write_text(text.replace(json.dumps(socket.gethostname()), '"laptop"'))
    return file


def read(release: str, kind: str, values: dict[str, str]) -> list[dict]:
    text = (FOLDER / release / f"{kind}.jsonl").read_text()
    for name, value in values.items():
        text = text.replace(f"@{name}@", json.dumps(value)[1:-1])
    header, *entries = map(json.loads, text.splitlines())
    assert header["format"] == FORMAT
    return entries


def take_project(project) -> list[dict]:
    """Secrets are stored in the clear, so that paths inside them can be replaced. They are made up."""
    config = yaml.safe_load((project.folder / "Pulumi.dev.yaml").read_text())["config"]
    state = project.pulumi("stack", "export", "--show-secrets", data=True)["deployment"]
    passing = ("created", "modified", "sourcePosition")
    return [
        {"settings": {key.removeprefix("trainup:"): value for key, value in config.items()}},
        *take_files("project", project.folder, "Pulumi.yaml", "code/*.py", "set/*"),
        *({"resource": {key: each[key] for key in each if key not in passing}} for each in state["resources"]),
    ]


def take_files(machine: str, folder: Path, *patterns: str) -> list[dict]:
    files = sorted(file for pattern in patterns for file in folder.glob(pattern) if file.is_file())
    return [{"machine": machine, "file": str(file.relative_to(folder)), "text": file.read_text()} for file in files]


def take_records(machine: str, folder: Path, stack: str) -> list[dict]:
    """`stack` is the pattern of the stack's folder on that machine."""
    kept = "agent.json", "parts/*.json", "runs/*/*/record.json", "runs/*/*/nodes/*.json", "runs/*/*/logs/*.log"
    return take_files(machine, folder, *(f"{stack}/{each}" for each in kept))


def put_files(entries: list[dict], machine: str, folder: Path) -> None:
    for each in entries:
        if each.get("machine") == machine:
            (folder / each["file"]).parent.mkdir(parents=True, exist_ok=True)
            (folder / each["file"]).write_text(each["text"])


def put_project(project, entries: list[dict]) -> None:
    """Into a project with a new stack."""
    put_files(entries, "project", project.folder)
    file = project.folder / "Pulumi.dev.yaml"
    header = {key: value for key, value in yaml.safe_load(file.read_text()).items() if key != "config"}
    file.write_text(yaml.safe_dump(header))
    project.set(**next(each["settings"] for each in entries if "settings" in each))
    deployment = {
        "manifest": {"time": "2026-01-01T00:00:00Z", "magic": "", "version": ""},
        "secrets_providers": {"type": "passphrase", "state": {"salt": header["encryptionsalt"]}},
        "resources": [each["resource"] for each in entries if "resource" in each],
    }
    project.pulumi("stack", "import", input=json.dumps({"version": 3, "deployment": deployment}))


@contextmanager
def alive(execution: Path):
    """Hold the lock by which a launcher shows that it lives."""
    with (execution / "alive.lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def harm_in_preview(project) -> list[str]:
    """What an `up` would replace or delete, and what it says of the jobs: that one has changed, or failed."""
    preview = project.preview("--json", data=True)
    steps = [f"{step['op']} {step['urn']}" for step in preview["steps"] if step["op"] in HARMFUL]
    warnings = [each["message"] for each in preview.get("diagnostics", []) if each["severity"] == "warning"]
    return steps + [each for each in warnings if "jobs." in each]
