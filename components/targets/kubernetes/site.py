"""What everything on one cluster shares: the stack, the target's settings, and a view of it."""

import json
import os
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ... import offline
from ...images.references import DOCKER_HUB, canonical_registry
from ...spec.base import reveal
from ...spec.kubernetes import Target
from ...spec.problems import refusal
from ...volumes.sources import Files
from ..backend import Stack
from .cluster import Cluster
from .names import Owner
from .objects import Object, secret
from .render import pods
from .survey import OfflineSurvey, Survey
from .upstream.manifests import ManifestStore


@dataclass(frozen=True)
class Site:
    owner: Owner
    target: Target
    mirrors: Mapping[str, str] = field(default_factory=dict)
    # What the settings' relative paths start from.
    root: Path = field(default_factory=Path.cwd)
    # Plan as for an empty cluster, and talk to none.
    offline: bool = False
    # Of each volume's files, which are read only once.
    scans: dict[str, dict[str, Files]] = field(default_factory=dict, compare=False)
    fingerprints: dict[str, str] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, stack: Stack) -> "Site":
        return cls(Owner(*stack.home.split("/")), stack.settings.target, stack.settings.mirrors, stack.folder)

    def without_mirrors(self, *, offline: bool) -> "Site":
        """On which every image has its published name. It shares what has been read so far."""
        site = replace(self, mirrors={}, offline=offline)
        vars(site).update(manifests=self.manifests)
        if not offline:
            vars(site).update(cluster=self.cluster, survey=self.survey)
        return site

    @property
    def namespace(self) -> str:
        return self.target.namespace or self.owner.default_namespace

    @cached_property
    def cluster(self) -> Cluster:
        kubeconfig = self._path(self.target.kubeconfig)
        if kubeconfig and not os.path.isfile(kubeconfig):
            raise refusal("target.kubeconfig", "there is no such file.", "Give the path of a kubeconfig, not its text.")
        return Cluster(str(kubeconfig) if kubeconfig else None, self.target.context).pinned()

    @cached_property
    def survey(self) -> Survey:
        return OfflineSurvey(Cluster(), self.owner) if self.offline else Survey(self.cluster, self.owner)

    @cached_property
    def manifests(self) -> ManifestStore:
        bundle = offline.loaded(self.root, self.owner.stack)
        return ManifestStore(self._path(self.target.manifests.folder), self.target.manifests.proxy, bundle)

    @cached_property
    def access(self) -> pods.ImageAccess:
        ours = [self.owner.pull_secret] if self.target.registries else []
        return pods.ImageAccess(self.mirrors, (*self.target.pull_secrets, *ours))

    def pull_secret(self, namespace: str) -> Object | None:
        auths = {}
        for each in self.target.registries:
            host = "https://index.docker.io/v1/" if canonical_registry(each.server) == DOCKER_HUB else each.server
            auths[host] = {"auth": b64encode(f"{reveal(each.username)}:{reveal(each.password)}".encode()).decode()}
        values = {".dockerconfigjson": json.dumps({"auths": auths}, sort_keys=True)}
        made = secret(self.owner.pull_secret, namespace, values, type="kubernetes.io/dockerconfigjson")
        return made if auths else None

    def _path(self, text: str | None) -> Path | None:
        return self.root / Path(text).expanduser() if text else None
