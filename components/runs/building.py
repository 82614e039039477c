"""Makes a Run of each job: finds its files, freezes its code, and fills in `${volumes.NAME}`."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from ..node.launch.workers.environment import RESERVED
from ..node.protocol import OUTPUT
from ..spec.base import reveal
from ..spec.job import Job
from ..spec.problems import FROM_PROJECT, Problem, Refusal, nearest, refusal
from ..spec.sweeps import Sweep
from . import import_paths, snapshot
from .code_files import CodeError
from .run import Run
from .snapshot import Snapshot

if TYPE_CHECKING:
    from .requirements import Requirements

_PLACEHOLDER = re.compile(r"\$\$\{(?!(?:TRAINUP_OUTPUT|jobs\.[^}]*\.(?:output|cwd))\})|\$\{(volumes?\.)([^}]*)(\}?)")
# Where it is plainly a path. Within a line for a shell it is that shell's to replace.
_BARE_OUTPUT = re.compile(r"^([\w.+-]+=)?\$TRAINUP_OUTPUT(?=(/[\w./+-]*)?$)")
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


class RunBuilder:
    """Jobs that ship the same folder share one snapshot of it."""

    def __init__(self, project: Path, volumes: Mapping[str, str], not_code: Collection[Path] = ()) -> None:
        self.problems: list[Problem] = []
        self._project, self._volumes, self._not_code = project, volumes, not_code
        self._snapshots: dict[tuple[Path, frozenset[str]], Snapshot | CodeError] = {}
        self._read: dict[tuple[str, int], Requirements] = {}
        self._paths: dict[object, list[str]] = {}

    def build(self, name: str, job: Job, sweep: Sweep | None = None) -> Run | None:
        """None if the job is not valid. The reason is then in `problems`."""
        before, at = len(self.problems), f"jobs.{sweep.name if sweep else name}"
        env = {key: self._filled(f"{at}.env.{key}", text) for key, text in job.env.items() if isinstance(text, str)}
        secret_env = {key: reveal(value) for key, value in job.env.items() if isinstance(value, SecretStr)}
        command = tuple(self._filled(f"{at}.command", word) for word in job.command)
        args = tuple(self._filled(f"{at}.args", word) for word in job.args)
        links = {key: self._filled(f"{at}.links.{key}", target) for key, target in job.links.items()}
        self.problems += _lone_launchers(sweep.name if sweep else name, job)
        for key in job.env:
            if key in RESERVED or key.startswith("PULUMI_"):
                self.problems.append(Problem(f"{at}.env.{key}", "trainup decides this variable.", "Remove it."))
        try:
            code, script = self._code(at, job)
            requirements = self._requirements(f"{at}.requirements", job.requirements, code)
        except Refusal as refused:
            self.problems += refused.problems
        if len(self.problems) > before:
            return None
        if (which := (id(code), job.module, job.requirements)) not in self._paths:
            installed = requirements.projects if requirements else ()
            self._paths[which] = import_paths.of(code, job.module, installed) if code else []
        paths = self._paths[which]
        return Run(name, job, code, script, command, args, env, secret_env, requirements, links, paths, sweep=sweep)

    def _filled(self, at: str, text: str) -> str:
        def fill(found: re.Match[str]) -> str:
            prefix, name, end = found.groups()
            if prefix is None:
                return "${"
            if prefix != "volumes." or not end:
                self.problems.append(Problem(at, f"{found[0]} is mistyped.", "Write ${volumes.NAME}, or $${ for ${."))
            elif name not in self._volumes:
                remedy = nearest(name, self._volumes, "volumes")
                self.problems.append(Problem(at, f"{found[0]} names no volume.", remedy))
            return self._volumes.get(name, "")

        # The launcher replaces ${TRAINUP_OUTPUT} and the folders of jobs, and takes the second $ off a literal one.
        return _PLACEHOLDER.sub(fill, _BARE_OUTPUT.sub(rf"\1{OUTPUT}", text))

    def _path(self, written: str) -> Path:
        return Path(os.path.abspath(self._project / os.path.expanduser(written)))

    def _requirements(self, at: str, written: str | None, code: Snapshot | None) -> "Requirements | None":
        if written is None:
            return None
        from . import requirements  # too slow to import for every stack

        if (key := (written, id(code))) not in self._read:
            self._read[key] = requirements.read(at, written, self._project, code)
        return self._read[key]

    def _code(self, at: str, job: Job) -> tuple[Snapshot | None, str | None]:
        folder = self._path(job.code) if job.code else None
        if folder and not folder.is_dir():
            raise refusal(f"{at}.code", f"{job.code} is not a folder.", FROM_PROJECT)
        if job.script is None:
            folder = folder or (self._project if job.module and self._has_module(job.module) else None)
            return (self._snapshot(at, folder, job) if folder else None), None
        if job.script.startswith(("${volume", "${jobs.", OUTPUT)):
            if folder:
                raise refusal(f"{at}.code", "nothing is shipped for a script on a volume.", "Remove code.")
            return None, self._filled(f"{at}.script", job.script)
        script = self._script(at, job.script, folder)
        folder = folder or script.parent
        if not script.is_relative_to(folder):
            raise refusal(f"{at}.script", f"{job.script} is not in {job.code}.", "Name a folder above it as code.")
        code, name = self._snapshot(at, folder, job), script.relative_to(folder).as_posix()
        if name not in code.listing:
            remedy = f"Add the line !{name} to .trainupignore, or move it out of any output folder or link."
            raise refusal(f"{at}.script", f"{job.script} is among the files that are not shipped.", remedy)
        return code, name

    def _script(self, at: str, written: str, folder: Path | None) -> Path:
        script = self._path(written.replace("$${", "${"))
        for candidate in (script, *([folder / written] if folder else [])):
            if os.path.isfile(candidate):
                return Path(os.path.abspath(candidate))
        remedy = FROM_PROJECT
        if os.path.isdir(script):
            remedy = "Name the file to run, or use module."
        elif re.search(r"\.py\s", written):
            remedy = "Name only the file here, and put its arguments in args."
        elif os.path.isdir(script.parent) and (others := [file.name for file in script.parent.glob("*.py")]):
            remedy = nearest(script.name, others, "scripts there")
        raise refusal(f"{at}.script", f"{written} is not a file.", remedy)

    def _has_module(self, module: str) -> bool:
        return any(
            os.path.isfile(self._project / top / name) for top in ("", "src") for name in import_paths.files_of(module)
        )

    def _snapshot(self, at: str, folder: Path, job: Job) -> Snapshot:
        key = folder, frozenset(job.links)
        if key not in self._snapshots:
            try:
                self._snapshots[key] = snapshot.take(folder, self._project, self._not_code, job.links)
            except CodeError as error:
                self._snapshots[key] = error
        if isinstance(found := self._snapshots[key], CodeError):
            shown = os.path.relpath(folder, self._project)
            raise refusal(f"{at}.code", f"the folder {shown} {found.message}", found.remedy)
        return found


def _lone_launchers(name: str, job: Job) -> Iterator[Problem]:
    """A command runs once on each node, where these would train alone. The launcher catches those in a script."""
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
