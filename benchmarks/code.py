"""The code folder is a git repository on `local`. Its files are cuts of trainup's own source, of 2 KiB on average, 20
to a folder and three folders deep, under a `.gitignore` of 60 lines. The job is a shell that prints one of them, and
`up` waits for its end. So each time includes making the working folder, which is then compared with the source. What
is subtracted is the idle `up` of a project with the same job and a single file: looking at the 50,000 files counts
as trainup's time, and so does starting the job. A first `up` has a new stack and an empty cache. The edit is to the
file that the job prints. rsync leaves out `.git`. All files are in the page cache, and nothing is deleted until the
end. The rows on growth have whole times. Memory is the highest sum over `up`, all that it starts and the run's
launcher, sampled in a first `up` of its own."""

import itertools
import random
import re
import subprocess
from collections.abc import Iterator

import psutil

from tests.lab import packages
from tests.support import CHECKOUT, UP, Project, jobs

from .measuring import Bench, Figure, Way, idle_up, seconds
from .scale import peak_mebibytes
from .table import Row, at_most

FILES, SIZE = 50_000, 2048
_IGNORED = """
__pycache__/ *.py[cod] *.so *.egg *.egg-info/ .eggs/ build/ dist/ wheels/ sdist/ MANIFEST .tox/ .nox/ .coverage
.coverage.* coverage.xml htmlcov/ .cache .pytest_cache/ .mypy_cache/ .ruff_cache/ .hypothesis/ *.log *.tmp *.bak *.swp
.env .venv env/ venv/ .python-version .idea/ .vscode/ .DS_Store .ipynb_checkpoints docs/_build/ /site /data/*
!/data/README.md /outputs /logs wandb/ mlruns/ lightning_logs/ checkpoints/ *.ckpt *.pt *.pth *.safetensors *.onnx *.npy
*.npz *.h5 *.pkl *.tar *.zip *.gz events.out.* slurm-*.out nohup.out
"""


class Code:
    """A folder of code, and the project that has last run it."""

    def __init__(self, bench: Bench, files: int, size: int) -> None:
        self._bench, self._numbers = bench, itertools.count()
        self._name = f"code-{files}-{size}"
        self.folder = bench.folder / self._name
        text = b"".join(path.read_bytes() for path in sorted((CHECKOUT / "components").rglob("*.py")))
        text *= 2 + 2 * size // len(text)
        chance = random.Random(0)
        for number in range(files - 2):
            folder = self.folder / f"package{number // 2000}/part{number // 200 % 10}/unit{number // 20 % 10}"
            folder.mkdir(parents=True, exist_ok=True)
            start = chance.randrange(len(text) - 2 * size)
            (folder / f"module_{number}.py").write_bytes(
                text[start : start + chance.randrange(size // 2, size * 3 // 2)]
            )
        self.folder.mkdir(exist_ok=True)
        (self.folder / ".gitignore").write_text("\n".join(_IGNORED.split()))
        self.edit()
        git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "gc.auto=0", "-C", str(self.folder)]
        for words in (["init"], ["-c", "core.bigFileThreshold=1", "add", "."], ["commit", "-m", "Begin"]):
            subprocess.run([*git, "-c", "core.compression=0", *words], check=True, capture_output=True)

    def edit(self) -> None:
        self._line = f"rate = {next(self._numbers)}"
        (self.folder / "settings.py").write_text(f"{self._line}\n")

    def new_project(self) -> Project:
        name = f"{self._name}-{next(self._numbers)}"
        self.project = Project(self._bench.folder / name, name=name)
        self.project.env["XDG_CACHE_HOME"] = str(self._bench.folder / f"cache-{name}")
        return self.project.create({"show": jobs.shell("cat settings.py", code=str(self.folder), wait="finished")})

    def first_up(self) -> float:
        return self._checked(seconds(self.new_project().up))

    def up_after_an_edit(self) -> float:
        self.edit()
        return self._checked(seconds(self.project.up))

    def first_rsync(self) -> float:
        self._copy = self._bench.folder / f"{self._name}-{next(self._numbers)}"
        return self.rsync()

    def rsync_after_an_edit(self) -> float:
        self.edit()
        return self.rsync()

    def rsync(self) -> float:
        command = ["rsync", "-a", "--exclude=/.git", f"{self.folder}/", f"{self._copy}/"]
        taken = seconds(lambda: subprocess.run(command, check=True))
        assert self._line in (self._copy / "settings.py").read_text()
        return taken

    def _checked(self, taken: float) -> float:
        run = self.project.status("show")
        assert run["state"] == "succeeded" and self._line in self.project.trainup("logs", "show")
        subprocess.run(["diff", "-rq", "-x", ".git", "-x", ".trainup-*", self.folder, run["cwd"]], check=True)
        return taken

    def peak_mebibytes(self) -> float:
        project = self.new_project()

        def launchers() -> list[int]:
            lines = {each.pid: " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])}
            return [pid for pid, line in lines.items() if re.search(f"trainup-launcher .*/{project.name}/", line)]

        return self._checked(peak_mebibytes(project, ("pulumi", "--non-interactive", *UP), launchers))


def measure(bench: Bench) -> Iterator[Row]:
    packages.apt("rsync")
    little, code, fewer = Code(bench, 2, SIZE), Code(bench, FILES, SIZE), Code(bench, FILES // 10, SIZE)
    little.first_up()
    idle, title = idle_up(little.project), f"{FILES:,} files of code"

    first, base, copy, of_fewer = bench.compare(*map(_flushed, (code.first_up, idle, code.first_rsync, fewer.first_up)))
    yield at_most(1.5, f"{title}: the first `up`, less an idle one", _less(first, base), "`rsync -a`", copy)

    ways = (code.up_after_an_edit, idle, code.rsync_after_an_edit, little.up_after_an_edit)
    edited, base, update, start = bench.compare(*map(_flushed, ways))
    measure, ours = f"{title}: `up` after a one-line edit, less an idle one", _less(edited, base)
    profile = f"With a single file of code, it is {_less(start, base).median:.2f} s."
    yield at_most(1.5, measure, ours, "`rsync -a` onto the earlier copy", update).profiled(profile)
    yield at_most(1.5, measure, ours, "`rsync -a` into a new folder", copy)

    code.up_after_an_edit()
    same, base, look = bench.compare(idle_up(code.project), idle, code.rsync)
    yield Row(f"{title}: `up` with nothing changed, less an idle one", _less(same, base), "`rsync -a`", look)
    yield at_most(10, f"The first `up` of {title}", first, f"{FILES // 10:,} files", of_fewer)

    heavy, light = Code(bench, 22, 10 << 20), Code(bench, 22, 1 << 20)
    ours, theirs = bench.compare(_flushed(heavy.first_up), _flushed(light.first_up))
    yield at_most(10, "The first `up` of 200 MiB of code", ours, "20 MiB", theirs)
    ours, theirs = (Figure([each.peak_mebibytes()], "MiB") for each in (heavy, light))
    yield at_most(1.1, "The first `up` of 200 MiB of code, memory", ours, "20 MiB", theirs)


def _flushed(way: Way) -> Way:
    """So that it does not pay for what the one before it has written."""

    def after_a_sync() -> float:
        subprocess.run(["sync"], check=True)
        return way()

    return after_a_sync


def _less(whole: Figure, base: Figure) -> Figure:
    return Figure([each - base.median for each in whole.values])
