"""Whether to install each controller or to use the one found, and what to install."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ....spec.problems import Problem
from ..kubectl import KubernetesError
from ..names import OWNER_NAME
from ..objects import Object, annotation, condition, containers, key
from ..render import platform as render
from ..render.platform import Installation
from ..site import Site
from ..upstream import releases


@dataclass(frozen=True)
class Product:
    title: str
    path: str
    api_version: str
    kind: str

    @property
    def definition(self) -> str:
        return f"{self.kind.lower()}s.{self.api_version.split('/')[0]}"


TRAINER = Product("Kubeflow Trainer", "target.trainer", "trainer.kubeflow.org/v1alpha1", "TrainJob")
JOBSET = Product("JobSet", "target.trainer", "jobset.x-k8s.io/v1alpha2", "JobSet")
OPERATOR = Product("Training Operator", "target.operator", "kubeflow.org/v1", "PyTorchJob")
VOLCANO = Product("Volcano", "target.volcano", "scheduling.volcano.sh/v1beta1", "PodGroup")
RELEASES = {TRAINER: releases.TRAINER, OPERATOR: releases.OPERATOR, VOLCANO: releases.VOLCANO}
ASK_FOR_RUNTIMES = "Ask the cluster's administrator for a ClusterRole that may list clustertrainingruntimes."


def products(site: Site) -> dict[Product, Any]:
    """With the settings of those that the target names, in the order of their installation."""
    return {VOLCANO: site.target.volcano, TRAINER: site.target.wanted_trainer, OPERATOR: site.target.operator}


def is_ours(site: Site, product: Product) -> bool:
    return site.survey.definitions.get(product.definition) == site.owner.tag


def installs(site: Site, product: Product, install: bool | None) -> bool:
    if site.offline:
        return install is not False
    present = site.survey.serves(product.api_version, product.kind)
    ours = present and is_ours(site, product)
    path = f"{product.path}.install"
    if install is True and present and not ours:
        raise KubernetesError(
            path,
            f"true, but {_installer(site, product)} has already installed {product.title} here.",
            "Leave install out, or set it to false, to use that one.",
        )
    if install is False and not present:
        message = f"false, but the cluster has no {product.title}."
        raise KubernetesError(path, message, "Leave install out, and this stack installs it.")
    if install is False and ours:
        raise KubernetesError(
            path,
            f"false, but this stack installed {product.title}, and would now remove it.",
            f"Leave install out to keep it, or remove {product.path} to uninstall it.",
        )
    return ours or not present


def installation(site: Site, product: Product, settings: Any) -> Installation | None:
    """None where the one in the cluster is used as it is."""
    if product is OPERATOR and settings.gang:
        require_volcano(site, f"{OPERATOR.path}.gang")
    if not installs(site, product, settings.install):
        return None
    upstream = site.manifests.objects(RELEASES[product][settings.version])
    if product is TRAINER and not installs(site, JOBSET, None):
        upstream = [each for each in upstream if not key(each).name.startswith("jobset")]
    wanted = render.installation(upstream, site.access)
    if product is OPERATOR:
        render.add_operators_flags(wanted, site.access, gang=bool(settings.gang))
    remedy = f"Remove what is left of the earlier {product.title}, then try again."
    refuse_taken_names(site, product.path, wanted.support + wanted.controllers, remedy)
    for name in (key(each).name for each in wanted.definitions):
        if site.survey.definitions.get(name, site.owner.tag) != site.owner.tag:
            message = f"the CRD {name} exists already, and was not made by this stack."
            raise KubernetesError(product.path, message, remedy)
    if product is TRAINER:
        _check_version_change(site, wanted, settings.version)
    return wanted


def hides_runtimes(site: Site) -> bool:
    """From a user who has rights in a namespace only."""
    return not site.offline and site.survey.all("ClusterTrainingRuntime") is None


def warnings(site: Site) -> Iterator[Problem]:
    """A product that is found is never changed, so some settings do not reach it."""
    trainer, operator = site.target.trainer, site.target.operator
    if trainer and trainer.stock_runtimes is not None and not installs(site, TRAINER, trainer.install):
        yield Problem(f"{TRAINER.path}.stockRuntimes", "not used, since this stack did not install Trainer.")
    if (wanted := site.target.wanted_trainer) and hides_runtimes(site):
        message = f"you may not read the cluster's runtimes, so jobs get those that Trainer {wanted.version} ships."
        yield Problem(TRAINER.path, message, ASK_FOR_RUNTIMES)
    if operator and not installs(site, OPERATOR, operator.install):
        if operator.gang:
            yield Problem(f"{OPERATOR.path}.gang", "not used, since this stack did not install the operator.")
        if site.mirrors:
            message = "it was not installed by this stack, so trainup:mirrors does not cover its alpine:3.10."
            yield Problem(OPERATOR.path, message, "Its flag --pytorch-init-container-image names that image.")


def require_volcano(site: Site, path: str) -> None:
    if site.offline or site.target.volcano:
        return
    # Without the setting, a Volcano that this stack installed is on its way out.
    if is_ours(site, VOLCANO) or not site.survey.serves(VOLCANO.api_version, VOLCANO.kind):
        remedy = "Add `volcano: {version: v1.13.1}` under trainup:target to install it."
        raise KubernetesError(path, "gang scheduling needs Volcano, and there is none.", remedy)


def refuse_taken_names(site: Site, path: str, objects: list[Object], remedy: str) -> None:
    """The provider would adopt an object of the same name, and `destroy` would then delete it."""
    site.survey.look_up(objects)
    for item in objects:
        live = site.survey.live(item)
        if live is not None and not site.survey.is_ours(live):
            stack = annotation(live, OWNER_NAME)
            whose = f"belongs to the stack {stack}" if stack else "was not made by this stack"
            raise KubernetesError(path, f"{key(item)} exists already, and {whose}.", remedy)


def _installer(site: Site, product: Product) -> str:
    if not site.survey.definitions.get(product.definition):
        return "someone"
    return f"the stack {annotation(site.cluster.get('CustomResourceDefinition', product.definition), OWNER_NAME)}"


def _check_version_change(site: Site, installation: Installation, version: str) -> None:
    controller = next(each for each in installation.controllers if "trainer" in key(each).name)
    live = site.survey.live(controller)
    found = next((each["image"].rpartition(":")[2] for each in containers(live)), version)
    if found == version or found not in releases.TRAINER:
        return
    path, versions = f"{TRAINER.path}.version", list(releases.TRAINER)
    if versions.index(found) > versions.index(version):
        message = f"{version}, but the cluster has {found}, and Trainer cannot be downgraded."
        raise KubernetesError(path, message, f"Set it back to {found}, or destroy the stack first.")
    if active := [
        job for job in site.survey.all("TrainJob") or [] if not condition(job, "Complete", "Failed", "Suspended")
    ]:
        raise KubernetesError(
            path,
            f"upgrading from {found} could restart {', '.join(str(key(job)) for job in active)}.",
            "Wait for them to end, or use trainup stop.",
        )
