"""A user's project on the lab's laptop, driven through the real `pulumi` and `trainup` commands."""

import copy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from tests.support import CHECKOUT
from tests.support import project as harness

from ..cache import say


class Project(harness.Project):
    """Change `target`, `volumes` and `jobs` freely: the stack file is written before each command."""

    def __init__(self, lab, folder: Path, stack="lab", passphrase="only for the lab"):
        env = lab.environment() | {
            "PULUMI_BACKEND_URL": f"file://{folder}/state",
            "PULUMI_CONFIG_PASSPHRASE": passphrase,
            "XDG_DATA_HOME": str(folder.with_name("data-home")),
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        super().__init__(folder, env, lab.sandbox.command, "trainup")
        self.lab, self.stack = lab, stack
        self.config = copy.deepcopy(lab.config) | {"trainup:jobs": {}}
        self.target, self.volumes, self.jobs = (self.config[f"trainup:{key}"] for key in ("target", "volumes", "jobs"))
        (folder / "state").mkdir(parents=True)
        runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
        self.write("Pulumi.yaml", yaml.safe_dump({"name": self.name, "runtime": runtime}))
        shutil.copy(CHECKOUT / "__main__.py", folder)
        shutil.copytree(CHECKOUT / "payloads", folder / "payloads", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(Path(__file__).with_name("jobs"), folder / "jobs")
        self._stack_file, self._header = folder / f"Pulumi.{stack}.yaml", {}
        self.run("pulumi", "stack", "init", stack, "--secrets-provider", "passphrase")
        self._header = yaml.safe_load(self._stack_file.read_text())

    def use_hosts(self, *names):
        self.target["hosts"] = {name: copy.deepcopy(self.lab.config["trainup:target"]["hosts"][name]) for name in names}

    def secret(self, text) -> dict:
        """What stands for that text in the settings."""
        self.run("pulumi", "config", "set", "--secret", "scratch:value", input=text)
        return yaml.safe_load(self._stack_file.read_text())["config"]["scratch:value"]

    def start(self, *argv, **options) -> subprocess.Popen:
        if self._header:
            self._stack_file.write_text(yaml.safe_dump(self._header | {"config": self.config}))
        return super().start(*argv, **options)

    def spawn(self, *argv) -> subprocess.Popen:
        return self.start(*argv, stdin=subprocess.PIPE)

    def run(self, *argv, fails=False, **options) -> str:
        """`fails` may be None, for either outcome."""
        began, done = time.monotonic(), self.attempt(*argv, **options)
        say(f"{argv[-4:]} took {time.monotonic() - began:.1f} s:\n{done.stdout}")
        assert fails in (None, bool(done.returncode)), done.stdout
        return done.stdout

    def refused(self) -> str:
        """What `up` says, on one line, when it fails before it changes anything."""
        before = self.commands()
        said = self.up(fails=True)
        assert "Traceback" not in said
        assert self.commands() == before
        return " ".join(said.split())

    def state_file(self) -> Path:
        return self.folder / f"state/.pulumi/stacks/{self.name}/{self.stack}.json"

    def commands(self) -> dict[str, str]:
        """The id of each command in the state, by name."""
        commands = (each for each in self.resources() if each["type"] == "command:remote:Command")
        return {each["urn"].split("::")[-1]: each["id"] for each in commands}

    def runs(self) -> dict:
        return next(each for each in self.resources() if each["type"] == "pulumi:pulumi:Stack")["outputs"]["runs"]
