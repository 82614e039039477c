"""What `kubernetes` supports."""

from collections.abc import Iterator, Mapping

from ...images.needs import Need
from ...offline import Needs
from ...runs.run import Run
from ...spec.problems import Problem
from ..profile import Limit, Profile
from . import uploads
from .backend import KubernetesBackend
from .plan import images, jobs
from .plan.blueprint import Blueprint
from .upstream import releases

_LIMITS = {
    "jobs.requirements": Limit("packages come from the image"),
    "jobs.hold": Limit("pods end with their job here", "Remove it, or use command: sleep infinity."),
}


class KubernetesProfile(Profile):
    plugins = ("kubernetes",)
    limits = _LIMITS

    def __init__(self, backend: KubernetesBackend) -> None:
        super().__init__(backend)
        self._site, self._blueprint = backend.site, Blueprint(backend.site, self.stack.settings.volumes)
        self.volume_paths = {name: mount.path for name, mount in self._blueprint.mounts.items()}

    def validate(self, runs: Mapping[str, Run]) -> Iterator[Problem]:
        yield from self._blueprint.validate()
        yield from self._site.validate()
        for name, volume in self._blueprint.volumes.items():
            yield from uploads.validate(self._site, name, volume)
        for run in runs.values():
            yield from jobs.validate(self._site, run)
        trainer = self._site.target.trainer
        for name, runtime in trainer.runtimes.items() if trainer else ():
            if runtime.image in self.stack.settings.images:
                message = f"{runtime.image} is under trainup:images, and only jobs can name those."
                yield Problem(f"target.trainer.runtimes.{name}.image", message, "Set it as the jobs' image.")

    def images(self, runs: Mapping[str, Run]) -> list[Need]:
        return images.needed(self._blueprint, runs, offline=True)

    def downloads(self, runs: Mapping[str, Run]) -> Needs:
        site = self._site
        trainer, operator, volcano = site.target.wanted_trainer, site.target.operator, site.target.volcano
        products = [(trainer, releases.TRAINER), (trainer, releases.RUNTIMES)]
        wanted = [
            known[settings.version]
            for settings, known in (*products, (operator, releases.OPERATOR), (volcano, releases.VOLCANO))
            if settings and settings.install is not False
        ]
        return Needs(programs=["kubectl"], manifests={each.file_name: site.manifests.content(each) for each in wanted})
