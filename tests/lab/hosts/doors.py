"""More SSH servers on a lab host, each set up as some site has it, and keys to knock with."""

import base64
import itertools
import struct
from contextlib import contextmanager

from tests.support import until

from .host import USER

_PORTS = itertools.count(2300)
_OCCUPY = """
import os, socket, sys, time
held = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
while not held.recv(4).startswith(b"SSH-"):
    held = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
open(sys.argv[2], "w").close()
while os.path.exists(sys.argv[2]):
    time.sleep(0.05)
"""


class Door:
    """An sshd with its own defaults, but for `settings`. It ends with the host."""

    def __init__(self, host, **settings):
        self.host, self.port = host, next(_PORTS)
        self._log, pid_file = f"/var/log/sshd-{self.port}", host.path(f"/run/sshd-{self.port}.pid")
        lines = {
            "Port": self.port,
            "UsePAM": "yes",
            "PidFile": f"/run/{pid_file.name}",
            "LogLevel": "VERBOSE",
            **settings,
        }
        host.write(config := f"/etc/ssh/sshd-{self.port}", "".join(f"{key} {value}\n" for key, value in lines.items()))
        host.run(["/usr/sbin/sshd", "-f", config, "-E", self._log])
        self.pid = until(lambda: pid_file.exists() and pid_file.read_text().strip(), 60, what="sshd")
        self.settings = {"address": host.address, "port": self.port, "user": USER, "hostKey": host.host_key}

    def count(self, words) -> int:
        """How often its log has them."""
        log = self.host.path(self._log)
        return log.read_text(errors="replace").count(words) if log.exists() else 0

    @contextmanager
    def occupied(self):
        """Somebody else is logging in meanwhile, which takes one of MaxStartups."""
        sign = f"/run/occupied-{self.port}"
        self.host.spawn("doors", ["python3", "-c", _OCCUPY, self.port, sign])
        until(self.host.path(sign).exists, 60, what="the other login")
        try:
            yield
        finally:
            self.host.path(sign).unlink()


def new_key(lab, file, *options, passphrase="") -> str:
    """Returns the public key."""
    lab.sandbox.run(["ssh-keygen", "-q", "-t", "ecdsa", "-a", "1", "-N", passphrase, "-f", file, *options])
    return file.with_name(f"{file.name}.pub").read_text()


def fido_key(file) -> str:
    """The file that ssh-keygen writes for a security key, of a token that does not exist. Returns the public key."""

    def packed(*fields):
        return b"".join(struct.pack(">I", len(field)) + field for field in fields)

    kind = b"sk-ssh-ed25519@openssh.com"
    public = packed(kind, bytes(range(32)), b"ssh:")
    private = bytes(8) + public + b"\1" + packed(b"handle", b"", b"")
    private += bytes(range(1, 1 + -len(private) % 8))
    blob = b"openssh-key-v1\0" + packed(b"none", b"none", b"") + struct.pack(">I", 1) + packed(public, private)
    label = "OPENSSH PRIVATE KEY-----\n"
    file.touch(0o600)
    file.write_text(f"-----BEGIN {label}{base64.encodebytes(blob).decode()}-----END {label}")
    return f"{kind.decode()} {base64.b64encode(public).decode()}\n"


def new_agent(lab, socket, *keys) -> str:
    """It holds the keys in this order, and ends with the lab."""
    lab.sandbox.spawn("agents", ["ssh-agent", "-D", "-a", socket])
    until(lambda: lab.sandbox.succeeds(["ssh-add", *keys], env={"SSH_AUTH_SOCK": socket}), 60, what="ssh-agent")
    return socket
