"""A user's project in a temporary folder, driven through the real `pulumi` and `trainup` commands."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from .polling import until
from .processes import kill_family

CHECKOUT = Path(__file__).resolve().parents[2]
BIN = Path(sys.prefix, "bin")
UP = ("up", "--yes", "--skip-preview")


def clean_environment(home):
    """Ours, without any Pulumi account, back end or passphrase of the person who runs the tests."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PULUMI_")}
    homes = {"PULUMI_HOME": str(home), "XDG_DATA_HOME": str(Path(home).with_name("data-home"))}
    return {**inherited, **homes, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


class Project:
    """`through` turns a command line and a folder into the one to run, as a lab's `sandbox.command` does."""

    def __init__(self, folder, env=None, through=lambda argv, cwd: argv, name="demo"):
        self.folder, self.name, self.through = Path(folder), name, through
        self.env = env or clean_environment(self.folder.with_name("pulumi-home"))
        self.background = []
        self.transcript = ""
        """All that the commands have printed."""

    def create(self, jobs=None, **settings):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / ".venv").symlink_to(sys.prefix)
        shutil.copy(CHECKOUT / "__main__.py", self.folder)
        self.set_jobs(jobs or {})
        self.pulumi("stack", "init", "dev")
        self.set(**settings)
        return self

    def set_jobs(self, jobs):
        runtime = {"name": "python", "options": {"virtualenv": ".venv"}}
        document = {"name": self.name, "runtime": runtime, "config": {"trainup:jobs": {"value": jobs}}}
        self.write("Pulumi.yaml", yaml.safe_dump(document, allow_unicode=True))

    def set(self, stack="dev", **settings):
        """Replace these `trainup:` keys of the stack file; None removes one."""
        file = self.folder / f"Pulumi.{stack}.yaml"
        document = yaml.safe_load(file.read_text())
        config = document.get("config", {}) | {f"trainup:{key}": value for key, value in settings.items()}
        document["config"] = {key: value for key, value in config.items() if value is not None}
        file.write_text(yaml.safe_dump(document, allow_unicode=True))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def add_payloads(self):
        shutil.copytree(CHECKOUT / "payloads", self.folder / "payloads")

    def start(self, *argv, **options):
        """Start a command in a session of its own, with both of its outputs in one pipe."""
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        process = subprocess.Popen(
            self.through(list(argv), self.folder),
            cwd=self.folder,
            env=self.env,
            text=True,
            start_new_session=True,
            **options,
        )
        self.background.append(process)
        return process

    def attempt(self, *argv, input="", timeout=600, errors=subprocess.STDOUT) -> subprocess.CompletedProcess:
        """Run a command to its end, whatever its exit code."""
        process = self.start(*argv, stdin=subprocess.PIPE, stderr=errors)
        try:
            output, complaints = process.communicate(input, timeout=timeout)
        except subprocess.TimeoutExpired:
            kill_family(process.pid)
            raise
        self.transcript += output + (complaints or "")
        return subprocess.CompletedProcess(argv, process.returncode, output, complaints or "")

    def run(self, *argv, code=0, data=False, **options):
        """Return the output. `code` None accepts any failure; `data` parses standard output as JSON."""
        done = self.attempt(*argv, errors=subprocess.PIPE if data else subprocess.STDOUT, **options)
        as_expected = done.returncode != 0 if code is None else done.returncode == code
        assert as_expected, f"{' '.join(argv)} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        return json.loads(done.stdout) if data else done.stdout

    def pulumi(self, *arguments, **options):
        return self.run("pulumi", "--non-interactive", *arguments, **options)

    def trainup(self, *arguments, **options):
        return self.run("trainup", *arguments, **options)

    def up(self, *arguments, **options):
        return self.pulumi(*UP, *arguments, **options)

    def refused(self, *arguments):
        """The output of an `up` that must fail, and must do so with no traceback of ours."""
        output = self.up(*arguments, code=None)
        assert "unhandled" not in output, output
        return output

    def assert_settled(self):
        return self.up("--expect-no-changes")

    def destroy(self):
        return self.pulumi("destroy", "--yes", "--skip-preview")

    def kill_up_when(self, condition):
        """Start an `up`, and at that moment kill it and all that it started."""
        process = self.start("pulumi", "--non-interactive", *UP)
        until(lambda: process.poll() is not None or condition(), 400)
        assert process.poll() is None, process.communicate()[0]
        self.kill_up(process)

    def kill_up(self, process):
        kill_family(process.pid)
        self.transcript += process.communicate()[0]
        self.pulumi("cancel", "--yes")

    @property
    def store(self):
        return Path((self.folder / ".trainup/.store").read_text())

    def state_file(self):
        return self.folder / ".trainup/.pulumi/stacks" / self.name / "dev.json"

    def resources(self) -> list[dict]:
        checkpoint = json.loads(self.state_file().read_text())
        return (checkpoint["checkpoint"].get("latest") or {}).get("resources") or []

    def runs(self):
        return self.pulumi("stack", "output", "runs", "--json", data=True)

    def status(self, job):
        done = self.attempt("trainup", "status", job, "--json", timeout=120, errors=subprocess.PIPE)
        assert done.returncode in (0, 1, 3), done.stderr
        return json.loads(done.stdout)[job]

    def close(self):
        for process in self.background:
            if process.poll() is None:
                kill_family(process.pid)
                process.wait()
