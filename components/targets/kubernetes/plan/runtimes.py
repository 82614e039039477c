"""Which ClusterTrainingRuntimes a stack declares, whether they could ever schedule, and which one a job uses."""

from collections.abc import Iterator, Mapping

from ....node.protocol import TORCH_LAUNCHERS
from ....runs.run import Run
from ....spec.kubernetes import DEFAULT_MPI_RUNTIME, DEFAULT_RUNTIME, Runtime, Trainer
from ....spec.kubernetes_job import JobSettings
from ....spec.problems import Problem, nearest
from .. import teardown
from ..kubectl import KubernetesError, shaped
from ..objects import Object, dig, key
from ..render import mpi
from ..render import runtimes as render
from ..site import Site
from ..survey import difference
from ..upstream import releases
from . import platform

PATH = "target.trainer.runtimes"


def stock(site: Site, version: str) -> dict[str, Object]:
    return {key(each).name: each for each in site.manifests.objects(releases.RUNTIMES[version])}


def found(site: Site) -> dict[str, Object]:
    """The cluster's runtimes that are not this stack's."""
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
        # The Kubeflow SDK lists no runtime that lacks this label.
        framework = "torch" if dig(own.spec, "mlPolicy", "mpi") is None else "deepspeed"
        base: Object = {"metadata": {"labels": {render.FRAMEWORK: framework}}, "spec": own.spec}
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


def runtime_for(site: Site, own: Mapping[str, Object], run: Run, settings: JobSettings) -> Object:
    default = DEFAULT_RUNTIME if run.job.launcher in TORCH_LAUNCHERS else DEFAULT_MPI_RUNTIME
    path, name = f"jobs.{run.name}.kubernetes", settings.runtime or default
    known = _known(site, own, name, default)
    if name not in known and name == DEFAULT_MPI_RUNTIME and not settings.runtime:
        message = f"{run.job.launcher}, but the cluster lacks its runtime, {name}."
        remedy = "Add that to target.trainer.stockRuntimes, or name another in the job's kubernetes.runtime."
        raise KubernetesError(f"jobs.{run.name}.launcher", message, remedy)
    if name not in known and platform.hides_runtimes(site):
        message = f"{name} is no stock runtime, and you may not read the cluster's runtimes."
        raise KubernetesError(f"{path}.runtime", message, platform.ASK_FOR_RUNTIMES)
    if name not in known:
        raise KubernetesError(f"{path}.runtime", f"there is no runtime {name}.", nearest(name, known, "runtimes"))
    runtime = known[name]
    if unfit := _unfit(runtime, run.job.launcher):
        raise KubernetesError(f"{path}.runtime", f"{name} {unfit}.", f"Use {default}, and set the job's image.")
    for step in settings.initializer.model_fields_set - set(render.initializers(runtime)):
        message = f"the runtime {name} has no {step} initializer."
        raise KubernetesError(f"{path}.initializer.{step}", message, "Remove it, or choose another runtime.")
    return runtime


def _known(site: Site, own: Mapping[str, Object], name: str, default: str) -> Mapping[str, Object]:
    if name in own:
        return own
    trainer = site.target.trainer
    if site.offline and trainer and trainer.install is False:
        # The cluster's own runtime cannot be read, so the stock one stands for it.
        shipped = stock(site, trainer.version)
        return {name: shipped.get(name, shipped[default])}
    if (wanted := site.target.wanted_trainer) and platform.hides_runtimes(site):
        # The run gets a copy in its own namespace anyway.
        return stock(site, wanted.version)
    return {**found(site), **own}


def _unfit(runtime: Object, launcher: str) -> str | None:
    is_torch = dig(runtime, "spec", "mlPolicy", "torch") is not None and render.trainer_job(runtime) is not None
    if launcher in TORCH_LAUNCHERS:
        return None if is_torch else f"is no torch runtime, and the job's launcher is {launcher}"
    if mpi.is_mpi(runtime):
        return None if mpi.has_both_jobs(runtime) else "lacks the replicated job launcher or node"
    return None if is_torch and not render.is_torchtune(runtime) else f"cannot run launcher: {launcher}"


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
