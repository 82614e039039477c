"""One call of the system's ssh, told exactly what pulumi-command will be told, and nothing more."""

import base64
import hashlib
import json
import os
import re
import shlex
import socket
import sys
from importlib import resources
from pathlib import Path
from typing import Any

from ...node.launch.remote.ssh import quoted
from ...node.system import without_pulumi
from ..errors import HostError, UnreachableError
from .route import Hop

CONNECT_TIMEOUT = 15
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


class Client:
    """Its files go into `folder`, which must be private, and may go once the login is over."""

    def __init__(self, hop: Hop, folder: Path, timeout: int = CONNECT_TIMEOUT) -> None:
        self._hop, self._folder, self._timeout = hop, folder, timeout
        folder.mkdir(mode=0o700, exist_ok=True)
        self._bastion = Client(hop.bastion, folder / "bastion", timeout) if hop.bastion else None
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
        methods = "publickey,password,keyboard-interactive" if hop.password else "publickey"
        options = {
            **_OPTIONS,
            "ConnectTimeout": self._timeout,
            "UserKnownHostsFile": quoted(f"{escaped}/known_hosts"),
            "PreferredAuthentications": methods,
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
        if "Permission denied" in log or "Too many authentication failures" in log:
            hint = "Check user, and give a key or password, or load the key with ssh-add."
            if "UNPROTECTED PRIVATE KEY" in log:
                hint = "ssh ignores a key file that others can read: chmod 600 it."
            elif "Server accepts key" in log:
                hint = "The key is locked: set keyPassphrase as a secret, or load it with ssh-add."
            return HostError(f"{hop} refused the login of {hop.user}.", hint)
        log = (self._bastion._log() if self._bastion else "") + log
        said = [line for line in log.splitlines() if line and not line.startswith(("debug", "Open"))]
        reason = next((line for line in said if _NO_ANSWER.search(line)), said[-1] if said else "")
        return UnreachableError(f"{hop} does not answer ({reason.rpartition(': ')[2].strip()}).")

    def connection(self) -> dict[str, Any]:
        """After a login: the settings with which pulumi-command can repeat it."""
        hop, log = self._hop, self._log()
        settings: dict[str, Any] = {
            "host": hop.address,
            "port": hop.port,
            "user": hop.user,
            "host_key": next((k for k in hop.host_keys if _fingerprint(k) in log), hop.host_keys[0]),
            "dial_error_limit": 4,
        }
        accepted = re.findall(r"Server accepts key: (.*) \S+ SHA256:\S+(.*)", log)
        if not re.search(r'using "publickey"|succeeded \(publickey\)', log):
            settings["password"] = hop.password
        elif hop.key or (accepted and "agent" not in accepted[-1][1]):
            settings["private_key"] = hop.key or Path(accepted[-1][0]).read_text()
            if hop.key_passphrase and _is_locked(settings["private_key"]):
                settings["private_key_password"] = hop.key_passphrase
        elif hop.agent:
            settings["agent_socket_path"] = hop.agent
        if self._bastion:
            settings["proxy"] = self._bastion.connection()
        return settings


def _fingerprint(key: str) -> str:
    digest = hashlib.sha256(base64.b64decode(key.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _is_locked(key: str) -> bool:
    """The provider refuses a passphrase for a key that has none."""
    if "OPENSSH PRIVATE KEY" not in key:
        return "ENCRYPTED" in key
    body = "".join(line for line in key.split("\n") if "-----" not in line)
    return b"\0\0\0\4none" not in base64.b64decode(body)[:23]


def check_agent() -> None:
    """ssh passes over a dead agent, but the provider fails on it even when it has a key."""
    if path := os.environ.get("SSH_AUTH_SOCK"):
        with socket.socket(socket.AF_UNIX) as agent:
            if agent.connect_ex(path):
                raise HostError(
                    f"SSH_AUTH_SOCK names an SSH agent that is gone ({path}).",
                    "Start an agent, or run: unset SSH_AUTH_SOCK",
                )
