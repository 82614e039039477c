"""Settles where a host is and how to prove it, from the settings, ssh_config and known_hosts."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ...spec.base import reveal
from ...spec.machines import Bastion, Host
from ..errors import HostError

_Config = dict[str, list[str]]
_BEST_KEYS_FIRST = ("ssh-ed25519", "ecdsa-sha2-")


@dataclass(frozen=True)
class Hop:
    """One SSH server, with nothing left to look up."""

    address: str
    port: int
    user: str
    host_keys: tuple[str, ...]
    key_files: tuple[str, ...]
    only_those_keys: bool
    agent: str | None
    """A socket that ssh_config names. None stands for SSH_AUTH_SOCK."""
    key: str | None = field(repr=False)
    key_passphrase: str | None = field(repr=False)
    password: str | None = field(repr=False)
    bastion: "Hop | None" = None
    names_its_key: bool = False
    """Whether the settings do, and not only ssh_config."""

    def __str__(self) -> str:
        return self.address if self.port == 22 else f"{self.address} port {self.port}"


def resolve(host: Host, root: Path) -> Hop:
    """`root` is the folder that relative paths start from. Nothing is dialled."""
    if not shutil.which("ssh"):
        raise HostError("ssh is not installed here.", "Install OpenSSH's client (openssh-client).")
    config = _ssh_config(host, host, root)
    if "proxycommand" in config and host.bastion is None:
        raise HostError(
            f"ssh_config reaches {host.address} by a ProxyCommand, which Pulumi cannot follow.",
            "Use ProxyJump there, or name the bastion in the settings.",
        )
    bastion = host.bastion or _proxy_jump(config.get("proxyjump", ["none"])[0])
    through = None
    if bastion:
        bastion_config = _ssh_config(bastion, host, root)
        if not host.bastion and {"proxyjump", "proxycommand"} & set(bastion_config):
            raise _too_many_hops()
        through = _hop(bastion, bastion_config, host, root, None)
    return _hop(host, config, host, root, through)


def _too_many_hops() -> HostError:
    return HostError(
        "ssh_config reaches this host through several bastions, and Pulumi can pass only one.",
        "Run Pulumi on a machine that is one bastion away.",
    )


def _proxy_jump(text: str) -> Bastion | None:
    if text == "none":
        return None
    if "," in text:
        raise _too_many_hops()
    parts = urlsplit(text if "://" in text else f"ssh://{text}")
    # urlsplit lowers the name's case, which an alias in ssh_config would not survive.
    start = text.lower().rfind(parts.hostname or "")
    address = text[start : start + len(parts.hostname or "")]
    return Bastion.model_validate({"address": address, "user": parts.username, "port": parts.port})


def _file(root: Path, name: str, what: str) -> Path:
    path = root / os.path.expanduser(name)
    if not path.is_file():
        raise HostError(f"There is no {what} at {path}.", "Correct the path.")
    return path


def _ssh_config(login: Host | Bastion, host: Host, root: Path) -> _Config:
    argv = ["ssh", "-G"]
    if host.ssh_config:
        argv += ["-F", str(_file(root, host.ssh_config, "ssh_config file"))]
    if login.user:
        argv += ["-l", login.user]
    if login.port:
        argv += ["-p", str(login.port)]
    done = subprocess.run([*argv, "--", login.address], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise HostError(f"ssh cannot read its settings: {done.stderr.strip()}", "Mend ssh_config.")
    config: _Config = {}
    for line in done.stdout.splitlines():
        key, _, value = line.partition(" ")
        config.setdefault(key, []).append(value)
    return config


def _hop(login: Host | Bastion, config: _Config, host: Host, root: Path, bastion: Hop | None) -> Hop:
    key = reveal(login.key)
    key_files = config.get("identityfile", [])
    if key and "PRIVATE KEY" not in key:
        if not isinstance(login.key, str):
            raise HostError(
                "The secret under key is not a private key.",
                "Set it from the file: pulumi config set --secret --path KEY < FILE",
            )
        key_files, key = [str(_file(root, key, "private key")).replace("%", "%%")], None
    agent = config.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    return Hop(
        address=config["hostname"][0],
        port=int(config["port"][0]),
        user=config["user"][0],
        host_keys=_host_keys(login.host_key, config, host, root, bastion),
        key_files=() if key else tuple(key_files),
        only_those_keys=login.key is not None or config.get("identitiesonly") == ["yes"],
        agent=None if "SSH_AUTH_SOCK" in agent else os.path.expanduser(os.path.expandvars(agent)),
        key=key,
        key_passphrase=reveal(login.key_passphrase),
        password=reveal(login.password),
        bastion=bastion,
        names_its_key=login.key is not None,
    )


def _host_keys(pinned: str | None, config: _Config, host: Host, root: Path, bastion: Hop | None) -> tuple[str, ...]:
    address, port = config["hostname"][0], config["port"][0]
    name = config.get("hostkeyalias", [address if port == "22" else f"[{address}]:{port}"])[0]
    if pinned:
        keys = [pinned]
    elif host.known_hosts:
        keys = _known(name, [_file(root, host.known_hosts, "known_hosts file")])
    else:
        settings = config.get("userknownhostsfile", []) + config.get("globalknownhostsfile", [])
        # ssh prints a list of paths and one path with spaces alike.
        names = [each for setting in settings for each in (setting, *setting.split())]
        keys = _known(name, [Path(each).expanduser() for each in dict.fromkeys(names)])
    usable = [key for kind in _BEST_KEYS_FIRST for key in keys if key.startswith(kind)]
    if usable:
        return tuple(dict.fromkeys(usable))
    login = ["ssh", *(["-p", port] if port != "22" else []), f"{config['user'][0]}@{address}"]
    if bastion:
        login[1:1] = ["-J", f"{bastion.user}@{bastion.address}:{bastion.port}"]
    pin = "set hostKey to the line in the host's /etc/ssh/ssh_host_ed25519_key.pub"
    if keys:
        raise HostError(
            f"Only an RSA host key is known for {name}, which Pulumi's SSH provider cannot check.",
            f"Add its ed25519 key to known_hosts, or {pin}.",
        )
    raise HostError(
        f"The host key of {name} is unknown, so it cannot be told from an impostor.",
        f"Run `{shlex.join(login)}` once and compare the fingerprint, or {pin}.",
    )


def _known(name: str, files: list[Path]) -> list[str]:
    keys, revoked = [], set()
    for file in filter(Path.is_file, files):
        search = ["ssh-keygen", "-F", name, "-f", str(file)]
        for line in subprocess.run(search, capture_output=True, text=True).stdout.splitlines():
            words = line.split()
            if words[:1] == ["@revoked"]:
                revoked.add(" ".join(words[2:4]))
            elif words and not line.startswith(("#", "@")):
                keys.append(" ".join(words[1:3]))
    return [key for key in keys if key not in revoked]
