"""All that a stack wants of its cluster, worked out before anything is registered."""

import json
from collections.abc import Mapping
from functools import cached_property

import yaml

from ....spec.kubernetes import Volume
from ..objects import Object, new
from ..render import volumes as render_volumes
from ..render.platform import Installation
from ..site import Site
from . import platform, runtimes, volumes

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Blueprint:
    def __init__(self, site: Site, volumes: Mapping[str, Volume]) -> None:
        self.site = site
        self.volumes = volumes
        self.mounts = {name: render_volumes.mount(name, each, site.owner) for name, each in volumes.items()}

    @property
    def output(self) -> render_volumes.Mount | None:
        writable = (name for name, each in self.volumes.items() if each.access_mode != "ReadOnlyMany")
        return self.mounts.get(self.site.target.output_volume or next(writable, ""))

    @cached_property
    def installations(self) -> dict[platform.Product, Installation]:
        named = platform.products(self.site).items()
        found = {product: platform.installation(self.site, product, each) for product, each in named if each}
        return {product: each for product, each in found.items() if each}

    @cached_property
    def runtimes(self) -> dict[str, Object]:
        trainer = self.site.target.wanted_trainer
        return runtimes.declared(self.site, trainer) if trainer else {}

    def as_yaml(self, of_runs: list[Object]) -> str:
        """In the order of creation."""
        site = self.site
        namespaces = [name for each in self.installations.values() for name in each.namespaces]
        objects: list[Object] = []
        for name in dict.fromkeys([*namespaces, site.namespace]):
            objects += filter(None, [new("Namespace", name), site.pull_secret(name)])
        objects += [item for each in self.installations.values() for item in each.objects]
        objects += self.runtimes.values()
        objects += [item for name, each in self.volumes.items() for item in volumes.objects(site, name, each)]
        objects += of_runs
        # By way of JSON, so that what two objects share does not become an alias.
        shown = json.loads(json.dumps([site.owner.mark(_without_secrets(each)) for each in objects]))
        return str(yaml.dump_all(shown, Dumper=_DUMPER, sort_keys=False, allow_unicode=True))


def _without_secrets(item: Object) -> Object:
    if item["kind"] != "Secret" or "data" not in item:
        return item
    # An empty JSON object, which a registry's Secret accepts too.
    return {**item, "data": dict.fromkeys(item["data"], "e30=")}
