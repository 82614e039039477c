"""Settings of the `swarm` target."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from . import machines
from .base import Count, Model, Name, Text, matching, requiring
from .machines import Volume

__all__ = ["Target", "Volume"]

_ONE_OR_THREE = requiring(lambda count: count in (1, 3), "must be 1 or 3. Use 3 to outlast the loss of a manager.")
LabelName = Annotated[
    str, matching(r"(?!trainup\.)[A-Za-z0-9][\w./-]*", "is not a label of your own. Use one such as rack.")
]
ResourceName = Annotated[Text, matching(r"[A-Za-z][A-Za-z0-9_-]*", "is not a resource's name. Use one such as GPU.")]


class Host(machines.Host):
    labels: dict[LabelName, Text] = Field(default_factory=dict)
    """The node's labels in the swarm."""


class Network(Model):
    """Each run has an overlay network of its own."""

    subnet: Annotated[Text, machines.ipv4_network(27, "10.201.0.0/16")] | None = None
    """The range that they are cut from, by default the swarm's own. A /27 holds 13 nodes."""
    mtu: Annotated[Count, Field(ge=1280, le=9216)] | None = None
    """That of the network between the hosts, by default 1500. Containers get 50 less."""
    encrypted: bool = False
    """IPsec between the hosts, which is much slower."""


class Target(machines.Cluster):
    kind: Literal["swarm"] = "swarm"
    """SSH hosts, joined in a Docker swarm."""
    hosts: Annotated[dict[Name, Host], machines.SOME_HOSTS]  # type: ignore[assignment]
    """Up to 256."""
    managers: Annotated[Count, _ONE_OR_THREE] = 1
    """1 or 3. Hosts that manage keep doing so; others are taken in the order of their names."""
    network: Network = Field(default_factory=Network)
    """Each run has an overlay network of its own."""
    gpu_resource: ResourceName = "GPU"
    """The name under which hosts advertise their GPUs."""

    @property
    def runtime(self) -> str:
        return "docker"

    @model_validator(mode="after")
    def _has_hosts_for_its_managers(self) -> "Target":
        if self.managers > len(self.hosts):
            raise ValueError(f"has {self.managers} managers, but fewer hosts. Add hosts, or set managers: 1.")
        return self
