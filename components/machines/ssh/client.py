"""One call of the system's ssh, told exactly what pulumi-command will be told, and nothing more."""

import base64
import hashlib
import json
import os
import re
import shlex
import socket
import sys
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from ...node.launch.remote.ssh import quoted
from ...node.system import without_pulumi
from ..errors import HostError, TooManyKeysError, UnreachableError
from .route import Hop

CONNECT_TIMEOUT = 15
FIDO_REMEDY = "Use another key, or load this one with ssh-add. Each command on each host may then need a touch."
_OPTIONS = {
    "ServerAliveInterval": 5,
    "ServerAliveCountMax": 12,
    "StrictHostKeyChecking": "yes",
    "CheckHostIP": "no",
    "GlobalKnownHostsFile": "/dev/null",
    "HostKeyAlias": "host",
    "NumberOfPasswordPrompts": 1,
    "RequestTTY": "no",
    "LogLevel": "DEBUG1",
}
_NO_ANSWER = re.compile(
    "timed out|Connection refused|No route to host|Network is unreachable|Host is down"
    "|Could not resolve|Connection (closed|reset)|open failed|not responding"
)
# A key in PEM form with no .pub file beside it is tried without being offered first.
_KEY_USED = re.compile(r"Server accepts key: (.*) (\S+) (SHA256:\S+)(.*)|Trying private key: (.*)")


@dataclass(frozen=True)
class Key:
    name: str
    """Its file, if ssh knows one."""
    kind: str
    """Such as ED25519 or RSA-CERT. This and the fingerprint may be empty for a key that is not in the agent."""
    fingerprint: str
    in_agent: bool
    refused_before: int
    """How many other keys the server had turned down."""


@dataclass(frozen=True)
class Login:
    """How ssh got in."""

    hop: Hop
    host_key: str
    key: Key | None
    by_password: bool
    bastion: "Login | None"
    printed_garbage: bool
    """Whether the login shell printed bytes that are not UTF-8."""


class Client:
    """Its files go into `folder`, which must be private, and may go once the login is over."""

    def __init__(self, hop: Hop, folder: Path, timeout: int = CONNECT_TIMEOUT, password_first: bool = False) -> None:
        self._hop, self._folder, self._timeout, self._password_first = hop, folder, timeout, password_first
        folder.mkdir(mode=0o700, exist_ok=True)
        self._bastion = Client(hop.bastion, folder / "bastion", timeout, password_first) if hop.bastion else None
        self._write("known_hosts", "".join(f"host {key}\n" for key in hop.host_keys))
        self._write("config", self._config())
        askpass = resources.files(__package__).joinpath("askpass.py").read_text()
        self._write("askpass", f"#!/usr/bin/env python3\n{askpass}", 0o700)

    def _write(self, name: str, text: str, mode: int = 0o600) -> None:
        path = self._folder / name
        path.touch(mode)
        path.write_text(text)

    def _config(self) -> str:
        hop, escaped = self._hop, str(self._folder).replace("%", "%%")
        methods = ["password", "keyboard-interactive"] if hop.password else []
        methods.insert(len(methods) if self._password_first else 0, "publickey")
        options = {
            **_OPTIONS,
            "ConnectTimeout": self._timeout,
            "UserKnownHostsFile": quoted(f"{escaped}/known_hosts"),
            "PreferredAuthentications": ",".join(methods),
            "IdentitiesOnly": "yes" if hop.only_those_keys else "no",
        }
        if hop.agent:
            options["IdentityAgent"] = quoted(hop.agent)
        if self._bastion:
            forward = self._bastion.argv("-W", f"[{hop.address}]:{hop.port}")
            options["ProxyCommand"] = shlex.join(forward).replace("%", "%%")
        keys = list(hop.key_files)
        if hop.key:
            self._write("key", hop.key.replace("\r\n", "\n").strip() + "\n")
            keys = [f"{escaped}/key"]
        lines = [*options.items(), *(("IdentityFile", quoted(key)) for key in keys)]
        return "".join(f"{name} {value}\n" for name, value in lines)

    def argv(self, *options: str) -> list[str]:
        hop, folder = self._hop, self._folder
        askpass = ["env", f"SSH_ASKPASS={folder / 'askpass'}"]
        files = ["-F", str(folder / "config"), "-E", str(folder / "log")]
        login = ["-l", hop.user, "-p", str(hop.port)]
        return [*askpass, "ssh", *files, *login, *options, "--", hop.address]

    def environment(self) -> dict[str, str]:
        answers = {
            str(client._folder): {
                "password": client._hop.password,
                "keyPassphrase": client._hop.key_passphrase,
            }
            for client in (self, self._bastion)
            if client
        }
        return {
            **without_pulumi(),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
            "DISPLAY": os.environ.get("DISPLAY", "none"),
            "SSH_ASKPASS_REQUIRE": "force",
            "TRAINUP_SSH_ANSWERS": json.dumps(answers),
        }

    def _log(self) -> str:
        log = self._folder / "log"
        return log.read_text(errors="replace") if log.exists() else ""

    def logged_in(self) -> bool:
        return bool(re.search("Authenticated to|Authentication succeeded", self._log()))

    def is_past_bastion(self) -> bool:
        return not self._bastion or self._bastion.logged_in()

    def failure(self) -> HostError:
        """Why the login failed."""
        hop, log = self._hop, self._log()
        if self._bastion and not self._bastion.logged_in():
            error = self._bastion.failure()
            return type(error)(f"Its bastion is in the way: {error.message}", error.remedy)
        if "Host key verification failed" in log or "no matching host key type" in log:
            return HostError(
                f"{hop} does not have the host key that is known for it.",
                "If it was reinstalled, correct hostKey or known_hosts. If not, do not trust it.",
            )
        if "Too many authentication failures" in log:
            return TooManyKeysError(
                f"{hop} refused the login of {hop.user}, and hung up after too many tries.",
                "Check user and password. If the agent holds many keys, set key to the right one's file.",
            )
        if "Permission denied" in log:
            hint = "Check user, and give a key or password, or load the key with ssh-add."
            if "UNPROTECTED PRIVATE KEY" in log:
                hint = "ssh ignores a key file that others can read: chmod 600 it."
            elif re.search(r"Server accepts key: .*-SK(-CERT)? SHA256", log):
                hint = f"It takes a FIDO key, which ssh could not use. {FIDO_REMEDY}"
            elif "Server accepts key" in log:
                hint = "The key is locked: set keyPassphrase as a secret, or load it with ssh-add."
            return HostError(f"{hop} refused the login of {hop.user}.", hint)
        log = (self._bastion._log() if self._bastion else "") + log
        said = [line for line in log.splitlines() if line and not line.startswith(("debug", "Open"))]
        reason = next((line for line in said if _NO_ANSWER.search(line)), said[-1] if said else "")
        # A bastion's ssh is ended without a word when the time for the whole route is up.
        reason = reason or "the login timed out"
        return UnreachableError(f"{hop} does not answer ({reason.rpartition(': ')[2].strip()}).")

    def login(self, printed_garbage: bool = False) -> Login:
        """After it has succeeded. A server may have asked for both a key and a password."""
        hop, log = self._hop, self._log()
        passed = re.findall(r'Authenticated .*using "(.+?)"|Authentication succeeded \((.+?)\)', log)
        methods = {new or old for new, old in passed}
        key = None
        if "publickey" in methods:
            # An old ssh does not say which key it was.
            name, kind, fingerprint, notes, unoffered = (_KEY_USED.findall(log) or [("", "", "", "agent", "")])[-1]
            key = Key(name or unoffered, kind, fingerprint, "agent" in notes, log.count("Offering public key") - 1)
        host_key = next((each for each in hop.host_keys if _fingerprint(each) in log), hop.host_keys[0])
        bastion = self._bastion.login() if self._bastion else None
        return Login(hop, host_key, key, bool(methods - {"publickey"}), bastion, printed_garbage)


def _fingerprint(key: str) -> str:
    digest = hashlib.sha256(base64.b64decode(key.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def check_agent() -> None:
    """ssh passes over a dead agent, but the provider fails on it even when it has a key."""
    if path := os.environ.get("SSH_AUTH_SOCK"):
        with socket.socket(socket.AF_UNIX) as agent:
            if agent.connect_ex(path):
                raise HostError(
                    f"SSH_AUTH_SOCK names an SSH agent that is gone ({path}).",
                    "Start an agent, or run: unset SSH_AUTH_SOCK",
                )
