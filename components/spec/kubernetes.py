"""Settings of the `kubernetes` target and of its volumes."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from . import volume
from .base import Count, Credential, Duration, Model, Name, Text, listed, matching
from .job import Filled
from .kubernetes_job import JobSettings, ObjectName, ObjectNames, Patch, Requests

DEFAULT_RUNTIME = "torch-distributed"
DEFAULT_MPI_RUNTIME = "deepspeed-distributed"

Namespace = Annotated[
    Text,
    matching(
        r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?",
        "is not a namespace's name. Use up to 63 lower-case letters, digits and -.",
    ),
]
AbsolutePath = Annotated[Text, matching(r"/.*", "must be an absolute path. Use one such as /srv/data.")]
Url = Annotated[Text, matching(r"https?://[^/\s]\S*", "is not a URL. Use one such as https://proxy.example.com/.")]
Share = Annotated[Text, matching(r"//[^/]+/.+", "is not a share. Write it like //files.example.com/data.")]
Options = Annotated[tuple[Text, ...], BeforeValidator(listed, json_schema_input_type=str | list[str])]


class Limits(Requests):
    gpu: Count | None = None


class NetworkTopology(Model):
    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: Count = 1


class Gang(Model):
    queue: ObjectName = "default"
    scheduler_name: ObjectName = "volcano"
    network_topology: NetworkTopology | None = None


class Runtime(Model):
    based_on: ObjectName | None = None
    spec: Patch | None = None
    image: Filled | None = None
    resources: Limits = Field(default_factory=Limits)
    requests: Requests = Field(default_factory=Requests)
    restarts: Count | None = None
    gang: Gang | None = None
    patch: Patch = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_origin(self) -> "Runtime":
        if self.based_on and self.spec is not None:
            raise ValueError("has basedOn and spec. Keep one of them; patch changes what basedOn names.")
        return self


class Product(Model):
    install: bool | None = None
    """Left out, it is installed unless the cluster has one."""


class Trainer(Product):
    version: Literal["v2.1.0", "v2.3.0"] = "v2.1.0"
    stock_runtimes: ObjectNames | None = None
    runtimes: dict[ObjectName, Runtime] = Field(default_factory=dict)


class Operator(Product):
    version: Literal["v1.8.0"] = "v1.8.0"
    gang: bool = False


class Volcano(Product):
    version: Literal["v1.13.1"] = "v1.13.1"


class Manifests(Model):
    proxy: Url | None = None
    folder: Filled | None = None


class Login(Model):
    username: Credential
    password: Credential


class Registry(Login):
    server: Filled


class Target(Model):
    kind: Literal["kubernetes"] = "kubernetes"
    kubeconfig: Filled | None = None
    context: Filled | None = None
    namespace: Namespace | None = None
    trainer: Trainer | None = None
    operator: Operator | None = None
    volcano: Volcano | None = None
    manifests: Manifests = Field(default_factory=Manifests)
    # A list, since `pulumi config set --path` takes no key with a port's colon in it.
    registries: tuple[Registry, ...] = ()
    pull_secrets: ObjectNames = ()
    output_volume: Name | None = None
    job_defaults: JobSettings = Field(default_factory=JobSettings)
    pending_timeout: Duration = 60.0
    helper_image: Filled = "busybox:1.37"

    @property
    def wanted_trainer(self) -> Trainer | None:
        """A target that names no controller gets Trainer."""
        return self.trainer or (None if self.operator else Trainer())


class Nfs(Model):
    server: Filled
    path: AbsolutePath
    options: Options = ()


class Smb(Login):
    source: Share
    options: Options = ()


class Volume(volume.Volume):
    storage_class: ObjectName | None = None
    access_mode: Literal["ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany"] = "ReadWriteMany"
    existing_claim: ObjectName | None = None
    host_path: AbsolutePath | None = None
    node: ObjectName | None = None
    nfs: Nfs | None = None
    smb: Smb | None = None

    @property
    def is_static(self) -> bool:
        return bool(self.host_path or self.nfs or self.smb)

    @model_validator(mode="after")
    def _has_one_source(self) -> "Volume":
        sources = {
            "storageClass": self.storage_class,
            "existingClaim": self.existing_claim,
            "hostPath": self.host_path,
            "nfs": self.nfs,
            "smb": self.smb,
        }
        if len(given := [name for name, value in sources.items() if value]) > 1:
            raise ValueError(f"has {' and '.join(given)}. Keep one of them.")
        if self.node and not self.host_path:
            raise ValueError("has node, which says where a hostPath is. Add hostPath, or remove node.")
        return self
