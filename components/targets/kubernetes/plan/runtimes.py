"""Which ClusterTrainingRuntimes a stack declares, and whether they could ever schedule."""

from collections.abc import Iterator, Mapping

from ....spec.kubernetes import DEFAULT_RUNTIME, Runtime, Trainer
from ....spec.problems import Problem
from .. import teardown
from ..drift import difference
from ..errors import KubernetesError, shaped
from ..objects import Object, dig, key
from ..render import runtimes as render
from ..site import Site
from ..upstream import releases
from . import platform

PATH = "target.trainer.runtimes"


def stock(site: Site, version: str) -> dict[str, Object]:
    return {key(each).name: each for each in site.manifests.objects(releases.RUNTIMES[version])}


def found(site: Site) -> dict[str, Object]:
    """The cluster's runtimes that are not this stack's."""
    if site.survey is None:
        return {}
    listed = site.survey.all("ClusterTrainingRuntime") or []
    return {key(each).name: each for each in listed if not site.survey.is_ours(each)}


def declared(site: Site, trainer: Trainer) -> dict[str, Object]:
    """The selected stock runtimes where this stack installs Trainer, and those in the settings."""
    runtimes = {}
    if platform.installs(site, platform.TRAINER, trainer.install):
        shipped = stock(site, trainer.version)
        for name in shipped if trainer.stock_runtimes is None else trainer.stock_runtimes:
            if name not in shipped:
                raise KubernetesError(
                    "target.trainer.stockRuntimes",
                    f"Trainer {trainer.version} has no runtime {name!r}.",
                    f"Choose from {', '.join(shipped)}.",
                )
            runtimes[name] = site.access.applied_to(render.renamed(shipped[name], name))
    for name in trainer.runtimes:
        with shaped(f"{PATH}.{name}", patched=any(each.patch or each.spec for each in trainer.runtimes.values())):
            runtimes[name] = one(site, name, trainer.runtimes, trainer.version)
    _check_against_cluster(site, runtimes)
    return runtimes


def one(site: Site, name: str, settings: Mapping[str, Runtime], version: str, via: tuple[str, ...] = ()) -> Object:
    own = settings[name]
    if own.spec is not None:
        base = render.from_spec(own.spec)
    elif own.based_on is None and (same := _existing(site, name, version)):
        base = same
    elif (parent := own.based_on or DEFAULT_RUNTIME) in via:
        message = f"{' is based on '.join([*via, name, parent])}."
        raise KubernetesError(f"{PATH}.{name}.basedOn", message, "Base one of them on a stock runtime.")
    elif parent in settings and parent != name:
        base = one(site, parent, settings, version, (*via, name))
    elif (other := _existing(site, parent, version)) is None:
        known = sorted({*stock(site, version), *found(site), *settings} - {name})
        message = f"there is no runtime {parent!r}."
        raise KubernetesError(f"{PATH}.{name}.basedOn", message, f"Choose from {', '.join(known)}.")
    else:
        base = other
    _require_trainer_job(name, base)
    gpu_resource = site.target.job_defaults.gpu_resource
    runtime = render.customized(name, base, own, gpu_resource)
    _require_trainer_job(name, runtime)
    if render.volcano_policy(runtime) is not None:
        platform.require_volcano(site, f"{PATH}.{name}.gang")
        if render.initializers(runtime):
            raise KubernetesError(
                f"{PATH}.{name}.gang",
                "the gang would count the initializers and the nodes, which never run together.",
                "Remove gang from this runtime.",
            )
    if dig(runtime, "spec", "template", "spec", "ttlSecondsAfterFinished") is not None:
        raise KubernetesError(
            f"{PATH}.{name}",
            "with ttlSecondsAfterFinished, Trainer runs each finished job again for ever.",
            "Remove that field.",
        )
    return site.access.applied_to(runtime)


def must_be_replaced(wanted: Object, live: Object | None) -> bool:
    ours, theirs = (dig(each, "spec", "template", "spec") or {} for each in (wanted, live))
    return any(
        field in ours and field in theirs and difference(ours[field], theirs[field], field)
        for field in render.FIXED_FIELDS
    )


def topology_warnings(site: Site, runtimes: Mapping[str, Object]) -> Iterator[Problem]:
    for name, runtime in runtimes.items():
        topology = (render.volcano_policy(runtime) or {}).get("networkTopology")
        if topology is None or topology.get("mode", "hard") != "hard":
            continue
        tier = topology.get("highestTierAllowed", 1)
        groups = site.survey.all("HyperNode") if site.survey else None
        if groups is not None and not any(dig(each, "spec", "tier") <= tier for each in groups):
            yield Problem(
                f"{PATH}.{name}.gang.networkTopology",
                f"hard, but the cluster has no HyperNode of tier {tier} or lower, "
                "so Volcano 1.13 would never schedule its jobs.",
                "Describe the network with HyperNodes, or use mode: soft.",
            )


def _existing(site: Site, name: str, version: str) -> Object | None:
    in_cluster = found(site)
    if name in in_cluster:
        return in_cluster[name]
    # A cluster that has its own Trainer needs no download for a runtime with a name of its own.
    return stock(site, version).get(name) if name in releases.STOCK_RUNTIMES else None


def _require_trainer_job(name: str, runtime: Object) -> None:
    try:
        sound = render.trainer_job(runtime) is not None
    except (AttributeError, KeyError, TypeError):
        sound = False
    if not sound:
        raise KubernetesError(
            f"{PATH}.{name}",
            f"no replicated job has the label {render.STEP}: trainer and a container named node.",
            "Give spec the `spec:` part of a ClusterTrainingRuntime, or use basedOn.",
        )


def _check_against_cluster(site: Site, runtimes: Mapping[str, Object]) -> None:
    if site.survey is None:
        return
    remedy = "Give yours a name of its own, and name this one in its basedOn."
    platform.refuse_taken_names(site, PATH, list(runtimes.values()), remedy)
    going = [
        key(live).name
        for live in site.survey.all("ClusterTrainingRuntime") or []
        if site.survey.is_ours(live)
        and (key(live).name not in runtimes or must_be_replaced(runtimes[key(live).name], live))
    ]
    if going and (users := teardown.users_of_runtimes(site.cluster, going)):
        raise KubernetesError(
            PATH,
            f"this change deletes or replaces {', '.join(going)}, "
            f"still used by {', '.join(str(key(job)) for job in users)}.",
            "Delete those TrainJobs first, or add a runtime of another name.",
        )
