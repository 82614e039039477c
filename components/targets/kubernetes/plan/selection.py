"""Which of Trainer's runtimes a job uses, and whether it can."""

from collections.abc import Mapping

from ....node.protocol import TORCH_LAUNCHERS
from ....runs.run import Run
from ....spec.kubernetes import DEFAULT_MPI_RUNTIME, DEFAULT_RUNTIME
from ....spec.kubernetes_job import JobSettings
from ....spec.problems import nearest
from ..errors import KubernetesError
from ..objects import Object, dig
from ..render import mpi, runtimes
from ..site import Site
from . import runtimes as plan_runtimes


def runtime_for(site: Site, declared: Mapping[str, Object], run: Run, settings: JobSettings) -> Object:
    default = DEFAULT_RUNTIME if run.job.launcher in TORCH_LAUNCHERS else DEFAULT_MPI_RUNTIME
    path, name = f"jobs.{run.name}.kubernetes", settings.runtime or default
    known = _known(site, declared, name, default)
    if name not in known and name == DEFAULT_MPI_RUNTIME and not settings.runtime:
        message = f"{run.job.launcher}, but the cluster lacks its runtime, {name}."
        remedy = "Add that to target.trainer.stockRuntimes, or name another in the job's kubernetes.runtime."
        raise KubernetesError(f"jobs.{run.name}.launcher", message, remedy)
    if name not in known:
        raise KubernetesError(f"{path}.runtime", f"there is no runtime {name}.", nearest(name, known, "runtimes"))
    runtime = known[name]
    if unfit := _unfit(runtime, run.job.launcher):
        raise KubernetesError(f"{path}.runtime", f"{name} {unfit}.", f"Use {default}, and set the job's image.")
    for step in settings.initializer.model_fields_set - set(runtimes.initializers(runtime)):
        message = f"the runtime {name} has no {step} initializer."
        raise KubernetesError(f"{path}.initializer.{step}", message, "Remove it, or choose another runtime.")
    if settings.queue and runtimes.volcano_policy(runtime) is None:
        message = f"a queue is Volcano's, and the runtime {name} is not gang-scheduled."
        raise KubernetesError(f"{path}.queue", message, f"Add gang to target.trainer.runtimes.{name}.")
    return runtime


def _known(site: Site, declared: Mapping[str, Object], name: str, default: str) -> Mapping[str, Object]:
    if name in declared:
        return declared
    trainer = site.target.trainer
    if site.offline and trainer and trainer.install is False:
        # The cluster's own runtime cannot be read, so the stock one stands for it.
        shipped = plan_runtimes.stock(site, trainer.version)
        return {name: shipped.get(name, shipped[default])}
    return {**plan_runtimes.found(site), **declared}


def _unfit(runtime: Object, launcher: str) -> str | None:
    is_torch = dig(runtime, "spec", "mlPolicy", "torch") is not None and runtimes.trainer_job(runtime) is not None
    if launcher in TORCH_LAUNCHERS:
        return None if is_torch else f"is no torch runtime, and the job's launcher is {launcher}"
    if mpi.is_mpi(runtime):
        return None if mpi.has_both_jobs(runtime) else "lacks the replicated job launcher or node"
    return None if is_torch and not runtimes.is_torchtune(runtime) else f"cannot run launcher: {launcher}"
