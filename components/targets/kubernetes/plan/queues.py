"""Whose queue a job's `kubernetes.queue` is, Kueue's or Volcano's, and whether the cluster has it."""

from ....spec.problems import nearest
from ..cluster import VOLCANO_API
from ..kubectl import KubernetesError
from ..objects import Object, dig, key
from ..render import runtimes
from ..site import Site


def local_queue(site: Site, job: str, queue: str | None, runtime: Object | None) -> str | None:
    """The queue, if it is Kueue's. A PyTorchJob has no `runtime`."""
    if not queue or (runtimes.volcano_policy(runtime) is not None if runtime else _operator_makes_gangs(site)):
        return None
    known = site.survey.local_queues(site.namespace)
    if known and queue in known:
        return queue
    if runtime is None:
        # An operator that the stack did not install may make gangs too.
        return queue if known is None and not site.survey.serves(VOLCANO_API, "Queue") else None
    if known is None or site.offline:
        return queue
    name = key(runtime).name
    message = f"the namespace {site.namespace} has no LocalQueue {queue}, and the runtime {name} is not gang-scheduled."
    remedy = f"{nearest(queue, known, 'LocalQueues')} For Volcano's queues, add gang to target.trainer.runtimes.{name}."
    raise KubernetesError(f"jobs.{job}.kubernetes.queue", message, remedy)


def refuse_unknown(site: Site, job: str, objects: list[Object]) -> None:
    """Of a run that names a queue of Volcano's. Its workload is the last of its objects."""
    gang = next((each for each in objects if runtimes.volcano_policy(each) is not None), None)
    queue = dig(gang, "spec", "template", "metadata", "annotations", runtimes.QUEUE)
    if not (queue := queue or dig(objects[-1], "spec", "runPolicy", "schedulingPolicy", "queue")):
        return
    survey, is_gang = site.survey, gang or _operator_makes_gangs(site)
    local = [] if is_gang else survey.local_queues(site.namespace) or []
    if (queues := [] if local and not survey.serves(VOLCANO_API, "Queue") else survey.all("Queue")) is None:
        return
    opened = [key(each).name for each in queues if dig(each, "status", "state") == "Open"]
    # Volcano's scheduler makes the default queue when it first starts.
    if queue not in opened and (queue != "default" or local):
        neither = "" if is_gang else f"the namespace {site.namespace} has no LocalQueue {queue}, and "
        message, remedy = f"{neither}Volcano has no open queue {queue}.", nearest(queue, local + opened, "open queues")
        raise KubernetesError(f"jobs.{job}.kubernetes.queue", message, remedy)


def _operator_makes_gangs(site: Site) -> bool:
    return bool(site.target.operator and site.target.operator.gang)
