"""One SSH connection to a host, over which our program there answers any number of questions."""

import base64
import json
import os
import random
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO

from ...node.protocol import Json
from ...node.provision import wire
from ...programs import node_program
from ..errors import HostError, TooManyKeysError, UnreachableError
from . import bastions
from .client import CONNECT_TIMEOUT, Client, Login
from .route import Hop

_LOGIN_TIMEOUT = 60
_PACKING = threading.Lock()
_MAIN = """\
import sys
import zipimport

if sys.version_info < (3, 8):
    sys.exit("it is Python %d.%d" % sys.version_info[:2])


class Importer(zipimport.zipimporter):
    # Python's own compiles a module once more, just to tell its file's name.
    def get_filename(self, name):
        ending = "/__init__.py" if self.is_package(name) else ".py"
        return self.archive + "/" + self.prefix + name.rpartition(".")[2] + ending


sys.path_hooks.insert(0, Importer)
from trainup_node.provision.verbs import main

main()
"""


def packed_program() -> bytes:
    """All of node/ as a zip, in base64."""
    # All hosts' threads ask at once.
    with _PACKING:
        return base64.b64encode(node_program(_MAIN, "**/*.py", "**/*.sh"))


class Session:
    """Connects on first use, and again after a break. Threads may share it."""

    def __init__(self, hop: Hop) -> None:
        self.hop = hop
        self.login: Login | None = None
        """Set by the first call."""
        self._password_first = self._garbage = False
        self._ssh: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def call(
        self,
        verb: str,
        message: Json,
        data: Iterable[bytes] = (),
        timeout: float | None = 120,
        connect_timeout: int = CONNECT_TIMEOUT,
    ) -> Json:
        """`data` follows the message as it is."""
        with self._lock:
            if self._ssh is None or self._ssh.poll() is not None:
                self.connect(connect_timeout)
            request = json.dumps({**message, "verb": verb}).encode() + b"\n"
            try:
                reply = self._exchange(request, data, timeout)
            except BaseException:
                self.close()
                raise
            if reply is None or "error" in reply:
                # What is left of the data could be taken for the next request.
                self.close()
            if reply is None:
                raise UnreachableError(f"{self.hop} stopped answering.")
            return wire.unwrap(reply)

    def _exchange(self, first: bytes, data: Iterable[bytes], timeout: float | None) -> Json | None:
        ssh = self._ssh
        assert ssh and ssh.stdin and ssh.stdout
        watchdog = threading.Timer(timeout or threading.TIMEOUT_MAX, ssh.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            with suppress(BrokenPipeError):
                ssh.stdin.write(first)
                for chunk in data:
                    ssh.stdin.write(chunk)
                ssh.stdin.flush()
            for line in ssh.stdout:
                self._garbage |= _is_garbage(line)
                if reply := wire.find_reply(line.decode(errors="replace")):
                    return reply
            return None
        finally:
            watchdog.cancel()

    def connect(self, timeout: int = CONNECT_TIMEOUT) -> None:
        """A login that sshd drops, as it does when it has too many under way, is tried again for `timeout` seconds."""
        waited, pause = 0.0, 0.5
        while True:
            try:
                return self._connect(timeout)
            except TooManyKeysError:
                if self._password_first or not any(hop and hop.password for hop in (self.hop, self.hop.bastion)):
                    raise
                self._password_first = True
            except UnreachableError as error:
                if waited >= timeout or not bastions.was_dropped(error):
                    raise
                time.sleep(nap := random.uniform(0, pause))
                waited, pause = waited + nap, min(2 * pause, timeout / 5)

    def _connect(self, timeout: int) -> None:
        self.close()
        with (
            tempfile.TemporaryDirectory(prefix="trainup-ssh-") as folder,
            tempfile.TemporaryFile() as errors,
        ):
            client = Client(self.hop, Path(folder), timeout, self._password_first)
            with bastions.turn_at(self.hop.bastion) if self.hop.bastion else nullcontext():
                self._ssh = ssh = subprocess.Popen(
                    [*client.argv(), shlex.join([*wire.CARRIED, "serve"])],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    env=client.environment(),
                    # Without a terminal ssh cannot prompt, and Ctrl-C is not for it.
                    start_new_session=True,
                )
                while self.hop.bastion and not client.is_past_bastion():
                    if ssh.poll() is not None and not client.is_past_bastion():
                        self.close()
                        raise client.failure()
                    time.sleep(0.02)
            greeting = self._exchange(packed_program() + b"\n", (), _LOGIN_TIMEOUT)
            if greeting is None:
                self.close()
                raise _no_program(errors) if client.logged_in() else client.failure()
            # Not by seeking: ssh still writes at this file's position.
            self._garbage |= _is_garbage(os.pread(errors.fileno(), os.fstat(errors.fileno()).st_size, 0))
            self.login = client.login(self._garbage)

    def close(self) -> None:
        ssh, self._ssh = self._ssh, None
        if ssh and ssh.stdin and ssh.stdout:
            ssh.terminate()
            with suppress(OSError):
                ssh.stdin.close()
            ssh.stdout.close()
            ssh.wait()


def _is_garbage(output: bytes) -> bool:
    return output.decode(errors="ignore").encode() != output


def _no_program(errors: IO[bytes]) -> HostError:
    errors.seek(0)
    lines = errors.read().decode(errors="replace").strip().splitlines()
    said = [line for line in lines if not line.startswith("debug1")]
    if not said:
        return UnreachableError(
            "The login works, but then the host says nothing.",
            "See whether it is overloaded, or a login script or a dead mount holds it up.",
        )
    return HostError(
        f"The login works, but python3 does not run there: {said[-1]}",
        "Install Python 3.8 or newer on the host (apt-get install python3).",
    )
