"""Control groups for a sandbox, made below our own so that limits on us still apply."""

import time
from contextlib import suppress
from pathlib import Path

from . import LabError

ROOT = Path("/sys/fs/cgroup")


def unified() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def _hierarchies():
    """Yield (folder under ROOT, controllers, our own path) for each mounted hierarchy."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = "" if unified() else controllers.removeprefix("name=") or "unified"
        if (ROOT / folder).is_dir():
            yield folder, controllers, path.lstrip("/")


def folders(name: str) -> list[Path]:
    return [ROOT / folder / path / name for folder, _, path in _hierarchies()]


def create(name: str) -> list[Path]:
    groups = folders(name)
    for group in groups:
        group.mkdir()
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if not unified() and (group / setting).exists():
                (group / setting).write_text((group.parent / setting).read_text())
    return groups


def remove(groups: list[Path], timeout: float = 30) -> None:
    """Remove the groups and all below them, as soon as their last process has gone."""
    deadline = time.monotonic() + timeout
    for group in groups:
        while group.exists():
            with suppress(OSError):
                for child in sorted(group.glob("**/"), reverse=True):
                    child.rmdir()
                break
            if time.monotonic() > deadline:
                raise LabError(f"processes are still running in {group}")
            time.sleep(0.05)


def mount_commands(target: str = str(ROOT)) -> list[list[str]]:
    """Commands that show a sandbox its own groups, as if they were the whole machine's."""
    if unified():
        return [["mount", "-t", "cgroup2", "cgroup2", target]]
    commands = [["mount", "-t", "tmpfs", "-o", "mode=755", "cgroups", target]]
    for folder, controllers, _ in _hierarchies():
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        kind = ["-t", "cgroup", "-o", options] if controllers else ["-t", "cgroup2"]
        commands.append(["mount", "--mkdir", *kind, "cgroup", f"{target}/{folder}"])
    return commands
