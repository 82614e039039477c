"""Programs, files and locks, as all the code on a node uses them."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Callable, Iterator, Mapping, NamedTuple, Sequence

from .errors import LaunchError
from .protocol import Json, T

FORMAT = 1
SAFE_PATH = ("PYTHONSAFEPATH", "for Pulumi")
"""Keeps Pulumi's Pythons from taking a repository's tokenize.py, say, for the standard library's."""
TIMED_OUT = 124
_NOT_FOUND = 127
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class HostError(LaunchError):
    """Something on a host that the user can mend."""


class Result(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def last_words(self) -> str:
        lines = f"{self.output}\n{self.errors}".strip().splitlines()
        return "\n".join(line[:500] for line in lines[-15:] if line.strip())


def search_path() -> str:
    """An SSH command gets a short PATH, often without the administrator's programs."""
    return f"{os.environ.get('PATH') or SYSTEM_PATH}:{SYSTEM_PATH}"


def without_pulumi() -> dict[str, str]:
    """Pulumi's variables hold the stack's passphrase and its secrets, which are no other program's business."""
    pairs = (pair for pair in os.environ.items() if pair != SAFE_PATH)
    return {name: value for name, value in pairs if not name.startswith("PULUMI_")}


def which(program: str) -> str | None:
    return shutil.which(program, path=search_path())


def attempt(
    argv: Sequence[str],
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float = 120,
    cwd: str | Path = "/",
) -> Result:
    """Run a program. Its output goes to files, so a daemon that it leaves cannot hold us up."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                cwd=cwd,
                env={**os.environ, "PATH": search_path(), "LC_ALL": "C.UTF-8", **(env or {})},
                start_new_session=True,
            )
        except OSError as error:
            return Result(_NOT_FOUND, "", f"{argv[0]}: {error.strerror}")
        try:
            process.communicate(stdin.encode() or None, timeout)
        except subprocess.TimeoutExpired:
            # No waiting afterwards: a process stuck on a dead mount may never end.
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            return Result(TIMED_OUT, written_to(output), f"{written_to(errors)}\nNo end after {timeout:g} s.")
        return Result(process.returncode, written_to(output), written_to(errors))


def written_to(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def run(argv: Sequence[str], stdin: str = "", *, remedy: str = "", **options: Any) -> str:
    """As `attempt`, but a failure is an error."""
    result = attempt(argv, stdin, **options)
    if not result.ok:
        raise HostError(f"{os.path.basename(argv[0])} failed:\n{result.last_words}", remedy)
    return result.output


def wait_until(condition: Callable[[], object], timeout: float, pause: float = 0.2) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def within(seconds: float, work: Callable[[], T]) -> T | None:
    """For work on a share, which may hang. None if it takes longer, or fails with an OSError."""
    results: list[T] = []

    def attempt_it() -> None:
        with suppress(OSError):
            results.append(work())

    thread = threading.Thread(target=attempt_it, daemon=True)
    thread.start()
    thread.join(seconds)
    return results[0] if results else None


def connect_error(address: str, port: int, within: float) -> str | None:
    """Why no TCP connection could be made in that many seconds. A daemon opens its ports a moment after its start."""
    deadline = time.monotonic() + within
    while True:
        try:
            socket.create_connection((address, port), timeout=3).close()
            return None
        except OSError as error:
            if time.monotonic() > deadline:
                return error.strerror or str(error)
        time.sleep(0.1)


def has_systemd() -> bool:
    """systemctl is no proof: it is often installed where systemd does not run."""
    return os.path.isdir("/run/systemd/system")


def machine() -> str:
    """Tells this machine from others that share the user's home."""
    return fingerprint((read_text("/etc/machine-id") or "").strip() or socket.gethostname())[:16]


def boot() -> str:
    """Tells this boot from all others. Empty on a Mac."""
    return (read_text("/proc/sys/kernel/random/boot_id") or "").strip()


def os_release() -> dict[str, str]:
    pairs = (line.partition("=") for line in (read_text("/etc/os-release") or "").splitlines())
    return {key: value.strip("\"'") for key, _, value in pairs if value}


def read_text(path: str | Path) -> str | None:
    """The file's text, or None. Line ends and stray bytes survive a round trip by write_text."""
    try:
        return Path(path).read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        return None


def write_text(path: str | Path, text: str, mode: int | None = None) -> None:
    write_bytes(path, text.encode(errors="surrogateescape"), mode)


def write_bytes(path: str | Path, data: bytes, mode: int | None = None) -> None:
    """Replace the file in one step. It keeps its owner, its mode and any link to it."""
    target = Path(os.path.realpath(path))
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".trainup-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if target.exists():
            os.chown(draft, target.stat().st_uid, target.stat().st_gid)
            mode = target.stat().st_mode if mode is None else mode
        os.chmod(draft, 0o644 if mode is None else mode & 0o7777)
        os.replace(draft, target)
    finally:
        delete(draft)


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # not every file system has links
        write_bytes(destination, source.read_bytes())


def delete(path: str | Path) -> None:
    Path(path).unlink(missing_ok=True)


def make_folders(path: str | Path, mode: int = 0o755) -> list[str]:
    """Create the folder and its parents. Return those that were missing, outermost first."""
    missing = [each for each in (Path(path), *Path(path).parents) if not each.exists()]
    for folder in reversed(missing):
        folder.mkdir(exist_ok=True)
        folder.chmod(mode)
    return [str(folder) for folder in reversed(missing)]


def remove_empty(folders: Sequence[str | Path]) -> None:
    """Undo make_folders, as far as the folders are empty."""
    for folder in reversed(folders):
        with suppress(OSError):
            os.rmdir(folder)


def load(path: str | Path) -> Json | None:
    """Read one of our own records."""
    text = read_text(path)
    if text is None:
        return None
    try:
        record: Json = json.loads(text)
    except ValueError as error:
        raise HostError(f"{path} is damaged: {error}.", "Restore it or delete it.") from None
    if record.get("format", 0) > FORMAT:
        raise HostError(f"A newer trainup wrote {path}.", "Upgrade trainup.")
    return record


def store(path: str | Path, record: Json, mode: int = 0o600) -> None:
    write_text(path, json.dumps({**record, "format": FORMAT}, sort_keys=True), mode)


def pieces_of(path: str | Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(1 << 20), b"")


def digest_of(path: str | Path) -> str:
    # For a small file, a file object costs more than the digest.
    digest, descriptor = hashlib.sha256(), os.open(path, os.O_RDONLY)
    try:
        while piece := os.read(descriptor, 1 << 16):
            digest.update(piece)
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def locked(folder: str | Path) -> Iterator[None]:
    """Take turns. The lock is on a folder that exists anyway, so it leaves no file behind."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # NFS refuses this lock. Going on without it is no worse than not going on.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
