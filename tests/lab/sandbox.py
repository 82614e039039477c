"""A machine of its own: private network, mounts, processes, host name and control groups.

Nothing in it has a machine-wide name, so any number can run at once. Its first process ends
when our end of a pipe closes, and the kernel then ends the rest, also if we are killed.
"""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from . import LabError, LabUnavailable, cgroups, packages
from .cache import CACHE

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
SCRATCH = CACHE / "running"
PREFIX = "trainup-lab"

# Joins each control group named before "--", then becomes the command after it.
_JOIN = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'


def require_root() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise LabUnavailable("the lab needs root on Linux")


def _delete(folder: Path) -> None:
    packages.run(["rm", "-rf", "--one-file-system", folder])


def _own_pid_namespace() -> str:
    return str(os.stat("/proc/self/ns/pid").st_ino)


def _sweep() -> None:
    """Remove the folders and empty control groups that a killed lab had to leave."""
    for folder in SCRATCH.glob(f"{PREFIX}.{_own_pid_namespace()}.*"):
        if not Path("/proc", folder.name.split(".")[2]).exists():
            with suppress(LabError):
                cgroups.remove(cgroups.folders(folder.name), timeout=1)
                _delete(folder)


class Sandbox:
    """Use as a context manager. `folder` is scratch space, deleted on leaving."""

    def __init__(self, name: str):
        self.name = name
        unique = f"{PREFIX}.{_own_pid_namespace()}.{os.getpid()}.{secrets.token_hex(2)}.{name}"
        self.folder = SCRATCH / unique
        self.pid = None
        self._groups = []
        self._keeper = None
        self._daemons = []

    def __enter__(self):
        require_root()
        packages.apt("iproute2", "tini")
        _sweep()
        (self.folder / "log").mkdir(parents=True)
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        if keep := os.environ.get("TRAINUP_LAB_LOGS"):
            shutil.copytree(self.folder / "log", Path(keep, self.name), dirs_exist_ok=True)
        _delete(self.folder)

    def start(self) -> None:
        self._groups = cgroups.create(self.folder.name)
        unshare = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        self._keeper = subprocess.Popen(
            self._joined([*unshare, "--propagation", "private", "tini", "--", "cat"]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd="/",
            env={"PATH": SYSTEM_PATH},
            start_new_session=True,
        )
        with suppress(BrokenPipeError):
            self._keeper.stdin.write(b"up\n")
        if (answer := self._keeper.stdout.readline()) != b"up\n":
            raise LabUnavailable(f"cannot create namespaces: {answer.decode().strip()}")
        keeper = self._keeper.pid
        self.pid = int(Path(f"/proc/{keeper}/task/{keeper}/children").read_text())
        self.run(["hostname", self.name])
        self.run(["ip", "link", "set", "lo", "up"])

    def stop(self) -> None:
        """Pull the plug: every process ends at once. The folder stays, and `start` works again."""
        if self._keeper:
            self._keeper.stdin.close()
            self._keeper.stdout.close()
            for process in [self._keeper, *self._daemons]:
                process.wait(60)
        cgroups.remove(self._groups)
        self._keeper, self.pid, self._groups, self._daemons = None, None, [], []

    def _joined(self, argv):
        return ["/bin/sh", "-c", _JOIN, "join", *map(str, self._groups), "--", *map(str, argv)]

    def command(self, argv, cwd="/") -> list[str]:
        """The command line that runs `argv` inside, for use with `subprocess`."""
        enter = [shutil.which("nsenter", path=SYSTEM_PATH), "--target", self.pid, *NAMESPACES]
        return self._joined([*enter, "/usr/bin/env", "--chdir", cwd, *argv])

    def run(self, argv, *, cwd="/", env=None, timeout=300, **options) -> str:
        """Run a program inside and return its output; raise LabError if it fails."""
        env = {"PATH": SYSTEM_PATH, **(env or {})}
        return packages.run(self.command(argv, cwd), env=env, timeout=timeout, **options)

    def succeeds(self, argv, **options) -> bool:
        try:
            self.run(argv, **options)
        except LabError:
            return False
        return True

    def spawn(self, name: str, argv, *, cwd="/", env=None) -> subprocess.Popen:
        """Start a daemon inside. It writes to `folder/log/NAME.log` and ends with the sandbox."""
        with open(self.folder / "log" / f"{name}.log", "ab") as log:
            daemon = subprocess.Popen(
                self.command(argv, cwd),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": SYSTEM_PATH, **(env or {})},
                start_new_session=True,
            )
        self._daemons.append(daemon)
        return daemon

    def path(self, inside) -> Path:
        """Where a file of the sandbox's own mounts is seen from outside."""
        return Path(f"/proc/{self.pid}/root") / str(inside).lstrip("/")
