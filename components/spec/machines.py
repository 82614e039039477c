"""Settings that all targets on SSH hosts share: logins, package mirrors, Docker and volumes."""

import base64
import re
from collections.abc import Callable
from ipaddress import IPv4Network, ip_address, ip_network
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from . import volume
from .base import Count, Credential, Model, Name, Text, listed, matching

MAX_HOSTS = 256


def _parsing(parse: Callable[[str], object], complaint: str) -> AfterValidator:
    def check(value: str) -> str:
        try:
            return str(parse(value))
        except ValueError:
            raise ValueError(complaint) from None

    return AfterValidator(check)


def _host_key(value: str) -> str:
    """A line of a .pub file, of known_hosts or of ssh-keyscan's output will all do."""
    match = re.search(r"(?:^|\s)((?:ssh|ecdsa)-[\w-]+)\s+([A-Za-z0-9+/]+=*)(?:\s|$)", value)
    if not match or len(match[2]) % 4 or match[1].encode() not in base64.b64decode(match[2]):
        raise ValueError("is not a public key. Use the line in the host's /etc/ssh/ssh_host_ed25519_key.pub.")
    return f"{match[1]} {match[2]}"


def _folder(value: str) -> str:
    steps = [step for step in value.split("/") if step]
    if not value.startswith("/") or not steps or {".", ".."} & set(steps):
        raise ValueError("must be an absolute path other than /. Use one such as /data.")
    if re.search(r'[\x00-\x1f\x7f%\\"]|\s\s|\s$', value):
        raise ValueError('cannot hold %, \\, ", control characters, or doubled or final spaces. Use a plainer name.')
    return "/" + "/".join(steps)


def _not_the_systems(value: str) -> str:
    top = value.split("/")[1]
    whole = value[1:] in ("home", "opt", "root", "run", "srv", "tmp", "usr", "var", "var/lib")
    if whole or top in ("bin", "boot", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys"):
        raise ValueError("belongs to the system. Use a folder of its own, such as /data.")
    return value


def _pool(value: str) -> IPv4Network:
    network = IPv4Network(value)
    if network.prefixlen > 22:
        raise ValueError
    return network


def some_hosts(hosts: dict[str, Any]) -> dict[str, Any]:
    if not 1 <= len(hosts) <= MAX_HOSTS:
        raise ValueError(f"must name 1 to {MAX_HOSTS} hosts. Write each like gpu1: {{address: 192.0.2.11}}.")
    return hosts


_URL = r"https?://[^\s\"']+"
_IS_A_URL = matching(_URL, "is not a URL. Start it with http:// or https://.")
Address = Annotated[
    Text,
    matching(
        r"\w[\w.-]*|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*",
        "must be a bare name or IP address. Give user and port as settings of their own.",
    ),
]
IpAddress = Annotated[Text, _parsing(ip_address, "must be an IP address. Use one such as 192.0.2.11.")]
Network = Annotated[Text, _parsing(ip_network, "must be an address or a network. Use one such as 192.0.2.0/24.")]
Pool = Annotated[Text, _parsing(_pool, "must be an IPv4 network of /22 or larger. Use one such as 10.200.0.0/16.")]
HostKey = Annotated[Text, AfterValidator(_host_key)]
Folder = Annotated[Text, AfterValidator(_folder)]
DataFolder = Annotated[Folder, AfterValidator(_not_the_systems)]
UserName = Annotated[Text, matching(r"\w[\w.@$\\ -]*", "is not a user's name. Use one such as ubuntu.")]
Password = Annotated[Credential, matching(r"[^\r\n]+", "must be one line, and not empty. Set it again.")]
Url = Annotated[Credential, _IS_A_URL]
AptSource = Annotated[
    Credential, matching(rf"{_URL}|deb [^\r\n]+", "is not an apt source. Use a mirror's URL or a line of sources.list.")
]
Registry = Annotated[
    Text, matching(r"[\w.-]+(:\d+)?", "must be a registry's host. Use one such as registry.example.com:5000.")
]
Python = Annotated[Text, matching(r"~?/.+|[\w.-]+", "is a relative path. Use a name, or a path from / or ~/.")]
WorkDir = Annotated[Text, matching(r"~?/[^\x00-\x1f]+", "is a relative path. Start it with / or ~/.")]
ShareName = Annotated[Text, matching(r"\w[\w.$ /-]*(?<! )", "is not a share's name. Use one such as datasets.")]
MountOption = Annotated[
    Text,
    matching(
        r"(?!pass(word)?2?=)[\w.-]+(=[^\s,]+)?",
        "must be one mount option, and no password. Write a list, such as [vers=3.1.1, ro].",
    ),
]


class Login(Model):
    """What is left out comes from ssh_config, and then from ssh's own defaults."""

    user: UserName | None = None
    port: Annotated[Count, Field(ge=1, le=65535)] | None = None
    key: Credential | None = None
    """The path of a private key, or the key itself as a secret."""
    key_passphrase: Password | None = None
    password: Password | None = None


class Bastion(Login):
    address: Address
    host_key: HostKey | None = None


class HostDefaults(Login):
    bastion: Bastion | None = None
    known_hosts: Text | None = None
    ssh_config: Text | None = None
    sudo: bool = True
    sudo_password: Password | None = None
    """By default, the login's password."""
    python: Python | None = None
    work_dir: WorkDir = "~/.trainup"


class Host(HostDefaults):
    address: Address
    training_address: IpAddress | None = None
    host_key: HostKey | None = None
    abandon: bool = False

    def over(self, defaults: HostDefaults) -> "Host":
        inherited = defaults.model_fields_set - self.model_fields_set
        return self.model_copy(update={name: getattr(defaults, name) for name in inherited})


class Packages(Model):
    apt: Annotated[tuple[AptSource, ...], BeforeValidator(listed)] = ()
    pip_index: Url | None = None
    pip_extra_indexes: Annotated[tuple[Url, ...], BeforeValidator(listed)] = ()
    nvidia: Annotated[Text, _IS_A_URL] = "https://nvidia.github.io/libnvidia-container"


class RegistryLogin(Model):
    username: Credential
    password: Password


class BindMount(Model):
    path: Folder
    mount: Folder | None = None
    read_only: bool = False


class Docker(Model):
    address_pool: Pool | None = None
    insecure_registries: Annotated[tuple[Registry, ...], BeforeValidator(listed)] = ()
    logins: dict[Registry, RegistryLogin] = Field(default_factory=dict)
    mounts: tuple[BindMount, ...] = ()


class Cluster(Model):
    hosts: Annotated[dict[Name, Host], AfterValidator(some_hosts)]
    defaults: HostDefaults = Field(default_factory=HostDefaults)
    packages: Packages = Field(default_factory=Packages)
    docker: Docker = Field(default_factory=Docker)
    outputs: Name | None = None
    """The volume that holds the jobs' outputs; by default the first that is not read-only."""


# For each kind of volume: the keys that it needs, and those that it may have.
_VOLUME_KEYS = {
    "samba": ((), ("server", "path", "share", "password", "allow", "guest", "options")),
    "smb": (("server", "share"), ("username", "password", "domain", "options")),
    "nfs": (("server", "path"), ("options",)),
    "shared": ((), ()),
}


class Volume(volume.Volume):
    kind: Literal["samba", "smb", "nfs", "shared"] = "samba"
    mount: DataFolder
    server: Address | None = None
    path: Folder | None = None
    share: ShareName | None = None
    username: UserName | None = None
    domain: UserName | None = None
    password: Password | None = None
    options: Annotated[tuple[MountOption, ...], BeforeValidator(listed)] = ()
    allow: Annotated[tuple[Network, ...], BeforeValidator(listed)] = ()
    guest: bool = False

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> "Volume":
        required, optional = _VOLUME_KEYS[self.kind]
        given = self.model_fields_set - {"kind", *volume.Volume.model_fields}
        if missing := [key for key in required if getattr(self, key) is None]:
            raise ValueError(f"is of kind {self.kind}. Add {' and '.join(missing)}.")
        if stray := sorted(given - {*required, *optional}):
            raise ValueError(f"is of kind {self.kind}, which has no {' or '.join(stray)}. Remove that, or set kind.")
        if self.kind == "smb" and bool(self.username) != bool(self.password):
            raise ValueError("has half a login. Give both username and password, or neither to be a guest.")
        if self.kind == "samba" and re.search(r"/|^(global|homes|printers)$", (self.share or "").lower()):
            raise ValueError(f"names the share {self.share}, which Samba cannot serve. Choose another name.")
        if self.kind == "samba" and self.path:
            _not_the_systems(self.path)
        return self
