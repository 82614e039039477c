"""Jobs that need no torch, and that a test can steer and look into."""

import os
import subprocess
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
