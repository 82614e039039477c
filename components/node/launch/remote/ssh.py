"""SSH between a run's nodes. Each makes a key of its own, whose public half travels through the coordinator."""

from __future__ import annotations

import os
import pwd
import shlex
import shutil
import subprocess
from pathlib import Path

from ...errors import LaunchError
from ...protocol import Json
from ...system import SYSTEM_PATH

_PROGRAMS = ("sshd", "ssh", "ssh-keygen")
_SFTP_SERVERS = ("/usr/lib/openssh/sftp-server", "/usr/libexec/openssh/sftp-server", "/usr/lib/ssh/sftp-server")


def quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))


def _find(search_path: str) -> dict[str, str]:
    found = {name: shutil.which(name, path=f"{search_path}:{SYSTEM_PATH}") for name in _PROGRAMS}
    return {name: os.path.abspath(path) for name, path in found.items() if path}


def lacking(search_path: str) -> dict[str, str]:
    """Each missing program, with what provides it."""
    found = _find(search_path)
    return {name: "the packages openssh-server and openssh-client" for name in _PROGRAMS if name not in found}


class Ssh:
    def __init__(self, folder: Path, search_path: str, node: str) -> None:
        self._folder, self._programs = folder, _find(search_path)
        try:
            self.account = pwd.getpwuid(os.getuid())
        except KeyError:
            raise LaunchError(
                f"{node} runs as user {os.getuid()}, who has no account there, and SSH needs one.",
                f"Add `RUN useradd --create-home --uid {os.getuid()} trainer` to its Dockerfile.",
            ) from None
        key = folder / "key"
        make = [self._programs["ssh-keygen"], "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(key)]
        made = subprocess.run(make, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        if made.returncode:
            raise LaunchError(f"ssh-keygen fails on {node}: {made.stderr.strip()}")
        self.public_key = key.with_suffix(".pub").read_text().strip()
        self._listening = folder / "sshd.pid"

    @property
    def is_listening(self) -> bool:
        return self._listening.exists()

    def set_up_client(self, peers: list[Json], programs: Path, in_home: bool) -> None:
        """`programs` comes first on the job's PATH. Only a container's home is ours to write to."""
        known, config = self._folder / "known_hosts", self._folder / "ssh_config"
        is_included = in_home and self._include_in_home(config)
        known.write_text("".join(f"node-{rank} {peer['key']}\n" for rank, peer in enumerate(peers)))
        config.write_text(
            "".join(
                f"Host node-{rank} {peer['address']} {' '.join(peer['names'])}\n"
                f"  HostName {peer['address']}\n  Port {peer['port']}\n  User {quoted(peer['user'])}\n"
                f"  HostKeyAlias node-{rank}\n  UserKnownHostsFile {known}\n  StrictHostKeyChecking yes\n"
                f"  IdentityFile {self._folder}/key\n  IdentitiesOnly yes\n  BatchMode yes\n  CheckHostIP no\n"
                "  ConnectionAttempts 30\n"
                for rank, peer in enumerate(peers)
            )
            # For all other hosts, -F would hide the user's own settings.
            + ("" if is_included else "Match all\nInclude ~/.ssh/config /etc/ssh/ssh_config\n")
        )
        programs.mkdir(parents=True, exist_ok=True)
        for name in ("ssh", "scp"):
            real = Path(self._programs["ssh"]).with_name(name)
            (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(real))} -F {config} "$@"\n')
            (programs / name).chmod(0o700)

    def _include_in_home(self, config: Path) -> bool:
        """Only for an ssh that is not found through the job's PATH, so a home that is read-only does no harm."""
        own, include = Path(self.account.pw_dir, ".ssh", "config"), f"Include {config}\n"
        try:
            own.parent.mkdir(0o700, parents=True, exist_ok=True)
            own.touch()
            own.chmod(0o600)
            own.write_text(include + own.read_text().replace(include, ""))
        except OSError:
            return False
        return True

    def server(self, peers: list[Json], rank: int, login: str) -> list[str]:
        """The command that lets the run's nodes in, and nobody else. Each login goes through `login`."""
        authorized, config = self._folder / "authorized_keys", self._folder / "sshd_config"
        authorized.write_text("".join(f"{peer['key']}\n" for peer in peers))
        self._listening.unlink(missing_ok=True)
        settings = {
            "Port": peers[rank]["port"],
            "ListenAddress": peers[rank]["address"],
            "HostKey": self._folder / "key",
            "AuthorizedKeysFile": authorized,
            "AuthenticationMethods": "publickey",
            "PidFile": self._listening,
            "StrictModes": "no",  # it objects to /tmp
            "PermitUserRC": "no",
            "PrintMotd": "no",
            "MaxStartups": 1000,
            "LogLevel": "ERROR",
            "ForceCommand": login,
        }
        for path in filter(os.path.exists, _SFTP_SERVERS):
            settings["Subsystem"] = f"sftp {path}"
        config.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        if os.getuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)
        return [self._programs["sshd"], "-D", "-e", "-f", str(config)]
