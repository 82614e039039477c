"""A command runs once on each node. These launchers would then train alone on each, and the run would look sound."""

import re
import shlex
from collections.abc import Iterator

from ..spec.job import Job
from ..spec.problems import Problem

_START = r"(?:^|[;&|(\n]|(?:-[a-z]*c|-m|\b(?:exec|run|env|nohup|timeout \S+|\w+=\S*)) )[\s'\"]*(?:\S*/)?"
_AS_SCRIPT = "Name its script under script, and its options under args"
_REMEDIES = {
    r"accelerate[ -]launch|accelerate\.commands\.launch": f"{_AS_SCRIPT}: an Accelerate script runs so, unchanged.",
    r"deepspeed": f"{_AS_SCRIPT}, and set launcher: deepspeed.",
    r"mpirun|mpiexec": f"{_AS_SCRIPT}, and set launcher: mpirun.",
    r"horovodrun": f"{_AS_SCRIPT}, and set launcher: horovod.",
}
_KNOWS_ITS_NODE = re.compile(r"--(machine|node)[-_]rank[= ]\S*\$|PET_NODE_RANK")
_TORCHRUN_ALONE = re.compile(
    _START + r"(?:torchrun|torch\.distributed\.(?:run|launch)) [^;&|\n]*?(--standalone|--nnodes[= ]1)(?![^\s'])"
)


def validate(name: str, job: Job) -> Iterator[Problem]:
    """The launcher catches those that a script hides, once they have started a rank."""
    if not job.command or job.hold or job.launcher not in ("torchrun", "torch-launch"):
        return
    line, path = shlex.join([*job.command, *job.args]), f"jobs.{name}.command"
    # A line that asks which node it is on may run a step of its own on one of them.
    if _KNOWS_ITS_NODE.search(line):
        return
    for pattern, remedy in _REMEDIES.items():
        # The others' names are also those of packages, and the values of options.
        if found := re.search(rf"{'' if 'accelerate' in pattern else _START}({pattern}) ", line):
            if job.nodes > 1:
                yield Problem(path, f"{found[1]} would train alone on each of the {job.nodes} nodes.", remedy)
            elif "accelerate" in pattern and job.procs_per_node not in (1, "auto") and "processes" not in line:
                yield Problem(path, f"{found[1]} would not start the {job.procs_per_node} of procsPerNode.", remedy)
    if job.nodes > 1 and (found := _TORCHRUN_ALONE.search(line)):
        message = f"with {found[1]}, torchrun would not form one group of the {job.nodes} nodes."
        yield Problem(path, message, "Leave that option out: torchrun learns of the nodes from trainup.")
