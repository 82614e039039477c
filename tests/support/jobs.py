"""Jobs that need no torch, and that a test can steer and look into."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from .polling import until

# It notes its start, and runs until a file in its output folder gives it an exit code.
STEERED = """
echo $$ >> "$TRAINUP_OUTPUT/starts"
trap 'echo saved > "$TRAINUP_OUTPUT/checkpoint"; exit 143' TERM
echo "begun on node $PET_NODE_RANK"
until [ -s "$TRAINUP_OUTPUT/end" ]; do sleep 0.05; done
echo "ending"
exit $(cat "$TRAINUP_OUTPUT/end")
"""


def shell(script, **settings):
    return {"command": ["sh", "-c", script], **settings}


def quick(**settings):
    return shell('echo $$ >> "$TRAINUP_OUTPUT/starts"', **{"wait": "finished", **settings})


def steered(**settings):
    return shell(STEERED, **settings)


def made_up_gpus(folder, count, environment):
    """The variables with which this machine has the lab's nvidia-smi, and claims of its own."""
    folder.mkdir(exist_ok=True)
    stand_in = Path(__file__).parents[1] / "lab/hosts/files/nvidia-smi"
    (folder / "nvidia-smi").write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", str(stand_in)])} "$@"\n')
    (folder / "nvidia-smi").chmod(0o755)
    (folder / "list").write_text("\n".join(f"GPU-{number:08}" for number in range(count)))
    paths = {"LAB_GPUS": folder / "list", "TRAINUP_GPU_LOCKS": folder / "locks"}
    return {"PATH": f"{folder}{os.pathsep}{environment['PATH']}", **{name: str(path) for name, path in paths.items()}}


def output_of(project, job, execution=1):
    return project.store / project.name / project.stack / "outputs" / job / str(execution)


def starts(project, job, execution=1):
    """The process id of each start, once there is one."""
    file = output_of(project, job, execution) / "starts"
    return [int(line) for line in until(lambda: file.exists() and file.read_text().split())]


def executions(project, job):
    return sorted(int(folder.name) for folder in output_of(project, job).parent.glob("*"))


def end(project, job, code=0, execution=1):
    starts(project, job, execution)
    (output_of(project, job, execution) / "end").write_text(str(code))


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def processes_of(project):
    """Those that name the project's folder or its store, or work in one."""
    found = []
    listing = subprocess.run(["ps", "-axww", "-o", "pid=,args="], capture_output=True, text=True, check=True).stdout
    for line in listing.splitlines():
        try:
            folder = os.readlink(Path("/proc", line.split()[0], "cwd"))
        except OSError:
            folder = ""
        if any(str(each) in line + folder for each in (project.folder, project.store)):
            found.append(line)
    return found
