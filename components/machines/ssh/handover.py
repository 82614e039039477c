"""Turns a login that OpenSSH has made into settings for pulumi-command, whose SSH library can do less."""

import base64
import re
import subprocess
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...node.system import without_pulumi
from ..errors import HostError, TooManyKeysError
from .client import FIDO_REMEDY, Key, Login
from .route import Hop
from .session import Session

# Each command logs in by itself, all at once, and sshd drops logins when more than ten are under way. The provider's
# pauses add up to 11 s for a host, and to 61 s for a bastion, which gets the logins of all its hosts.
_REDIALS, _REDIALS_OF_A_BASTION = 10, 20
# From there only the TCP connection is tried again, and each try takes as long as the bastion likes.
_REDIALS_FROM_A_BASTION = 4
_CIPHERS = ("none", "aes256-ctr", "aes256-cbc")


@dataclass(frozen=True)
class Handover:
    connection: dict[str, Any] = field(default_factory=dict, repr=False)
    obstacle: HostError | None = None
    """Why the provider would fail. There is no connection then."""


def of(login: Login) -> Handover:
    """It may log in again, the way that the provider would."""
    try:
        if login.printed_garbage:
            raise HostError(
                "Each login there prints text that is not UTF-8, on which Pulumi's SSH provider fails.",
                f"Make the shell's start-up files of {login.hop.user}, such as ~/.bashrc, print only on a terminal.",
            )
        if not (bastion := login.bastion):
            return Handover(_settings(login, _by_the_agent(login), _REDIALS))
        proxy = _settings(bastion, replace(login.hop, bastion=_by_the_agent(bastion)), _REDIALS_OF_A_BASTION)
        return Handover(_settings(login, _by_the_agent(login), _REDIALS_FROM_A_BASTION) | {"proxy": proxy})
    except HostError as error:
        return Handover(obstacle=error)


def _by_the_agent(login: Login) -> Hop:
    password = login.hop.password if login.by_password else None
    return replace(login.hop, key=None, key_files=("none",), only_those_keys=False, password=password)


def _settings(login: Login, trial: Hop, redials: int) -> dict[str, Any]:
    """`trial` is the whole route, with this hop's keys offered as the provider offers an agent's."""
    hop, key = login.hop, login.key
    settings: dict[str, Any] = {"host": hop.address, "port": hop.port, "user": hop.user, "host_key": login.host_key}
    settings["dial_error_limit"] = redials
    if login.by_password:
        settings["password"] = hop.password
    if not key:
        return settings
    if hop.key or not key.in_agent:
        return settings | _private_key(hop, key)
    if _comes_in_time(hop, key) or _is_let_in(trial):
        return settings | ({"agent_socket_path": hop.agent} if hop.agent else {})
    if hop.names_its_key:
        with suppress(HostError):
            return settings | _private_key(hop, key)
    raise HostError(
        f"Pulumi's SSH provider offers all of the agent's keys in turn, and {hop} hangs up before the right one.",
        "Set key to that key's file, with keyPassphrase if it is locked. "
        "Or empty the agent with `ssh-add -D`, and add that key first.",
    )


def _comes_in_time(hop: Hop, key: Key) -> bool:
    """Whether the agent has no more keys before this one than the server has just put up with."""
    variables = {**without_pulumi(), **({"SSH_AUTH_SOCK": hop.agent} if hop.agent else {})}
    try:
        listing = subprocess.run(["ssh-add", "-l"], env=variables, capture_output=True, text=True, errors="replace")
    except OSError:
        return False
    first = listing.stdout.splitlines()[: key.refused_before + 1]
    return any(f" {key.fingerprint} " in line and line.endswith(f"({key.kind})") for line in first)


def _is_let_in(route: Hop) -> bool:
    with closing(Session(route)) as session, suppress(TooManyKeysError):
        session.connect()
        return True
    return False


def _private_key(hop: Hop, key: Key) -> dict[str, str]:
    name = "the secret under key" if hop.key else key.name
    if key.kind.endswith("-CERT"):
        raise HostError(
            f"{hop} takes {name} only with its certificate, which Pulumi's SSH provider cannot read from a file.",
            "Load both into the agent with ssh-add.",
        )
    text = hop.key or Path(key.name).read_text()
    file = "FILE" if hop.key else key.name
    rewrite = f"Rewrite it with `ssh-keygen -p -f {file}`, or load it with ssh-add and name no secret key."
    cipher, is_fido = _header(text)
    if is_fido:
        raise HostError(f"Pulumi's SSH provider cannot read {name}, which is a FIDO key.", FIDO_REMEDY)
    if "BEGIN ENCRYPTED PRIVATE KEY" in text:
        raise HostError(f"Pulumi's SSH provider cannot read {name}, which is in encrypted PKCS#8 form.", rewrite)
    if cipher not in _CIPHERS:
        raise HostError(f"Pulumi's SSH provider cannot read {name}, which is encrypted with {cipher}.", rewrite)
    # The provider refuses a passphrase for a key that has none.
    is_locked = cipher != "none" or "Proc-Type: 4,ENCRYPTED" in text
    if "PRIVATE KEY" not in text or (is_locked and not hop.key_passphrase):
        raise HostError(f"Only the agent can use {name}.", "Set keyPassphrase as a secret.")
    return {"private_key": text} | ({"private_key_password": hop.key_passphrase or ""} if is_locked else {})


def _header(text: str) -> tuple[str, bool]:
    """A key in OpenSSH's form says in the clear what its cipher is, and whether it is a FIDO key."""
    if not (found := re.search("BEGIN OPENSSH PRIVATE KEY-----([^-]*)", text)):
        return "none", False
    rest, fields = base64.b64decode(found[1]).partition(b"\0")[2], []
    # The cipher, the key derivation and its options; then, after the number of keys, the public key.
    for skipped in (0, 0, 0, 4):
        end = skipped + 4 + int.from_bytes(rest[skipped : skipped + 4], "big")
        fields.append(rest[skipped + 4 : end])
        rest = rest[end:]
    return fields[0].decode(), fields[3][4:].startswith(b"sk-")
