"""Where pods get their images: the mirrors, and the names of pull secrets."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field

from ....images.mirrors import rewrite
from ....images.references import InvalidImageError
from ..errors import KubernetesError
from ..objects import Object, containers, merge, pod_specs


@dataclass(frozen=True)
class ImageAccess:
    mirrors: Mapping[str, str] = field(default_factory=dict)
    pull_secrets: tuple[str, ...] = ()

    def image(self, name: str) -> str:
        try:
            return rewrite(name, self.mirrors)
        except InvalidImageError as error:
            raise KubernetesError("target", f"{error}.", "Correct the patch or runtime that names it.") from None

    def applied_to(self, item: Object) -> Object:
        """A copy of the object in which every pod pulls from the mirrors, with the secrets."""
        if item["kind"] == "CustomResourceDefinition":
            return item
        item = copy.deepcopy(item)
        for container in containers(item):
            if "image" in container:
                container["image"] = self.image(container["image"])
        if self.pull_secrets:
            wanted = [{"name": name} for name in self.pull_secrets]
            for pod in pod_specs(item):
                pod["imagePullSecrets"] = merge(pod.get("imagePullSecrets"), wanted)
        return item
