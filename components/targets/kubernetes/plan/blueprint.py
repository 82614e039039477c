"""All that a stack wants of its cluster, worked out before anything is registered."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import yaml

from ....runs.run import Run
from ....spec.kubernetes import Volume
from ....spec.problems import Problem, nearest
from ..objects import Object
from ..render import platform as render_platform
from ..render import volumes as render_volumes
from ..render.platform import Installation
from ..site import Site
from . import jobs, platform, runtimes, volumes

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class _Dumper(_DUMPER):  # type: ignore[misc, valid-type]
    def ignore_aliases(self, data: object) -> bool:
        return True


class Blueprint:
    def __init__(self, site: Site, volumes: Mapping[str, Volume]) -> None:
        self.site = site
        self.volumes = volumes
        self.mounts = {name: render_volumes.mount(name, each, site.owner) for name, each in volumes.items()}

    @property
    def output(self) -> render_volumes.Mount | None:
        writable = (name for name, each in self.volumes.items() if each.access_mode != "ReadOnlyMany")
        return self.mounts.get(self.site.target.output_volume or next(writable, ""))

    @property
    def installations(self) -> list[Installation]:
        return list(self.by_product.values())

    @cached_property
    def by_product(self) -> dict[str, Installation]:
        site, target = self.site, self.site.target
        found = {
            "volcano": platform.volcano(site, target.volcano) if target.volcano else None,
            "trainer": platform.trainer(site, target.wanted_trainer) if target.wanted_trainer else None,
            "operator": platform.operator(site, target.operator) if target.operator else None,
        }
        return {product: each for product, each in found.items() if each}

    @cached_property
    def runtimes(self) -> dict[str, Object]:
        trainer = self.site.target.wanted_trainer
        return runtimes.declared(self.site, trainer) if trainer else {}

    @cached_property
    def job_context(self) -> jobs.JobContext:
        return jobs.JobContext(self.site, tuple(self.mounts.values()), self.output, self.runtimes)

    def validate(self) -> Iterator[Problem]:
        if (name := self.site.target.output_volume) and name not in self.volumes:
            yield Problem("target.outputVolume", f"there is no volume {name}.", nearest(name, self.volumes, "volumes"))
        by_path: dict[str, str] = {}
        for name, mount in self.mounts.items():
            if (other := by_path.setdefault(mount.path, name)) != name:
                yield Problem(f"volumes.{name}.mount", f"{mount.path} is taken by {other}.", "Choose another path.")

    def as_yaml(self, runs: Mapping[str, Run]) -> str:
        """In the order of creation."""
        site = self.site
        namespaces = [name for each in self.installations for name in each.namespaces]
        objects: list[Object] = []
        for name in dict.fromkeys([*namespaces, site.namespace]):
            objects += filter(None, [render_platform.namespace(name), site.pull_secret(name)])
        objects += [item for each in self.installations for item in each.objects]
        objects += self.runtimes.values()
        objects += [item for name, each in self.volumes.items() for item in volumes.objects(site, name, each)]
        for run in runs.values():
            submission = jobs.submission(self.job_context, run, 1)
            objects += [*submission.support, submission.record.workload]
        shown = (site.owner.mark(_without_secrets(each)) for each in objects)
        return str(yaml.dump_all(shown, Dumper=_Dumper, sort_keys=False, allow_unicode=True))


def _without_secrets(item: Object) -> Object:
    if item["kind"] != "Secret" or "data" not in item:
        return item
    # An empty JSON object, which a registry's Secret accepts too.
    return {**item, "data": dict.fromkeys(item["data"], "e30=")}
