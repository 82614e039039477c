"""`trainup:registries`: how this machine reaches image registries."""

from typing import Annotated

from pydantic import model_validator

from .base import Credential, Model, Text, matching
from .job import Filled

Server = Annotated[
    Text,
    matching(
        r"[\w.-]+(:\d+)?",
        "must be a registry's host, with no scheme and no path. Use one such as registry.example.com:2443.",
    ),
]


class Registry(Model):
    server: Server
    """Its host, with the port."""
    username: Credential | None = None
    """The account."""
    password: Credential | None = None
    """Its password or token."""
    ca: Filled | None = None
    """A PEM file with the certificate of the authority that signed the registry's."""
    insecure: bool = False
    """Plain HTTP, or TLS with any certificate."""
    look_up: bool = True
    """False where this machine cannot see what the target sees. Its images are then pulled by tag, unchecked."""

    @model_validator(mode="after")
    def _is_consistent(self) -> "Registry":
        if (self.username is None) != (self.password is None):
            raise ValueError("has half a login. Give both username and password, or neither.")
        if self.ca and self.insecure:
            raise ValueError("has ca and insecure, which checks no certificate. Keep one of them.")
        return self


class RegistrySettings(Model):
    # A list, since `pulumi config set --path` takes no key with a port's colon in it.
    registries: tuple[Registry, ...] = ()
    fill_mirrors: bool = False
