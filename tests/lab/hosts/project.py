"""A user's project on the lab's laptop, driven through the real `pulumi` and `trainup` commands."""

import copy
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import yaml

from ..cache import CHECKOUT, say
from ..sandbox import wait_for

TRAINUP = (sys.executable, "-m", "trainup.cli")


class Project:
    """Change `target`, `volumes` and `jobs` freely: the stack file is written before each command."""

    def __init__(self, lab, folder: Path, stack="lab", passphrase="only for the lab"):
        self.lab, self.folder, self.stack = lab, folder, stack
        self.config = copy.deepcopy(lab.config) | {"trainup:jobs": {}}
        self.target, self.volumes, self.jobs = (self.config[f"trainup:{key}"] for key in ("target", "volumes", "jobs"))
        self.transcript = ""
        """All that the commands have printed."""
        (folder / "state").mkdir(parents=True)
        self.env = lab.environment() | {
            "PULUMI_BACKEND_URL": f"file://{folder}/state",
            "PULUMI_CONFIG_PASSPHRASE": passphrase,
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
        self.write("Pulumi.yaml", yaml.safe_dump({"name": "trainup", "runtime": runtime}))
        shutil.copy(CHECKOUT / "__main__.py", folder)
        shutil.copytree(CHECKOUT / "payloads", folder / "payloads", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(Path(__file__).with_name("jobs"), folder / "jobs")
        self._stack_file, self._header = folder / f"Pulumi.{stack}.yaml", {}
        self.run("pulumi", "stack", "init", stack, "--secrets-provider", "passphrase")
        self._header = yaml.safe_load(self._stack_file.read_text())

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def use_hosts(self, *names):
        self.target["hosts"] = {name: copy.deepcopy(self.lab.config["trainup:target"]["hosts"][name]) for name in names}

    def secret(self, text) -> dict:
        """What stands for that text in the settings."""
        self.run("pulumi", "config", "set", "--secret", "scratch:value", input=text)
        return yaml.safe_load(self._stack_file.read_text())["config"]["scratch:value"]

    def spawn(self, *argv) -> subprocess.Popen:
        if self._header:
            self._stack_file.write_text(yaml.safe_dump(self._header | {"config": self.config}))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = self.lab.sandbox.command(argv, self.folder)
        return subprocess.Popen(command, env=self.env, text=True, start_new_session=True, **pipes)

    def run(self, *argv, fails=False, input="") -> str:
        """`fails` may be None, for either outcome."""
        began, process = time.monotonic(), self.spawn(*argv)
        try:
            said = process.communicate(input, timeout=600)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        self.transcript += said
        say(f"{argv[-4:]} took {time.monotonic() - began:.1f} s:\n{said}")
        assert fails in (None, bool(process.returncode)), said
        return said

    def pulumi(self, *words, **options) -> str:
        return self.run("pulumi", "--non-interactive", *words, **options)

    def trainup(self, *words, **options) -> str:
        return self.run(*TRAINUP, *words, **options)

    def up(self, *words, **options) -> str:
        return self.pulumi("up", "--yes", "--skip-preview", *words, **options)

    def refused(self) -> str:
        """What `up` says, on one line, when it fails before it changes anything."""
        before = self.resources()
        said = self.up(fails=True)
        assert "Traceback" not in said
        assert self.commands() == _commands(before)
        return " ".join(said.split())

    def destroy(self) -> str:
        return self.pulumi("destroy", "--yes", "--skip-preview")

    def assert_settled(self):
        self.up("--expect-no-changes")

    def kill_up_when(self, condition):
        """Start an `up`, and at that moment kill it and all that it started."""
        process = self.spawn("pulumi", "--non-interactive", "up", "--yes", "--skip-preview")
        try:
            wait_for(lambda: process.poll() is not None or condition(), "the moment to kill", 300)
            assert process.poll() is None, process.communicate()[0]
        finally:
            for pid in _family(process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        process.communicate()
        self.pulumi("cancel", "--yes")

    def resources(self) -> list[dict]:
        checkpoint = json.loads((self.folder / f"state/.pulumi/stacks/trainup/{self.stack}.json").read_text())
        return (checkpoint["checkpoint"].get("latest") or {}).get("resources") or []

    def commands(self) -> dict[str, str]:
        """The id of each command in the state, by name."""
        return _commands(self.resources())

    def runs(self) -> dict:
        return next(each for each in self.resources() if each["type"] == "pulumi:pulumi:Stack")["outputs"]["runs"]


def _commands(resources):
    return {each["urn"].split("::")[-1]: each["id"] for each in resources if each["type"] == "command:remote:Command"}


def _family(pid):
    children = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, task.read_text().split())
    return [pid, *(each for child in children for each in _family(child))]
