"""Why Kueue keeps a run suspended. It says that in a Workload of its own, which the TrainJob or PyTorchJob owns."""

import re

from ..names import LOCAL_QUEUE
from ..objects import Object, condition, dig, label
from .pods import Obstacle, seconds

# With it, the reason would not fit on a line of `trainup status`.
_PREAMBLE = re.compile(r"couldn't assign flavors to pod set \S+: ")
_NOT_STARTED = "Check that Kueue and the controller run. Kueue 0.17 cannot start the TrainJobs of Trainer 2.1."


def hold(workload: Object, admissions: list[Object], now: float) -> tuple[Obstacle, float]:
    """What keeps the run suspended, and since when."""
    uid = dig(workload, "metadata", "uid")
    own = next((each for each in admissions if label(each, "kueue.x-k8s.io/job-uid") == uid), None)
    evicted = condition(own, "Evicted")
    if (admitted := condition(own, "Admitted")) and not evicted and dig(own, "spec", "active") is not False:
        text = f"Kueue has admitted it, but its {workload['kind']} is still suspended."
        return Obstacle(text, _NOT_STARTED), seconds(admitted["lastTransitionTime"])
    checks = (each for each in dig(own, "status", "admissionChecks") or () if each["state"] != "Ready")
    said = dig(condition(own, "QuotaReserved", status="False") or evicted, "message") or ""
    reasons = [
        f"evicted ({evicted['reason']})" if evicted else "",
        _PREAMBLE.sub("", said),
        *(f"the check {each['name']} is {each['state']} {each.get('message', '')}".rstrip() for each in checks),
    ]
    turn, why = f"waits for Kueue's queue {label(workload, LOCAL_QUEUE)}", "; ".join(filter(None, reasons))
    return Obstacle(f"{turn}: {why}" if why else turn, is_queue=True), now
