"""The data set is 50,000 files of 4 KiB in folders of 500, and one of 512 MiB, all random. The project has one volume
and no job. An idle `up` is that of a twin project without `files`, taken in the same round and subtracted. For a first
copy, both sides get a new folder on the same disk, and trainup has forgotten all digests. The source is in the page
cache, `sync` runs before every timing, and neither side waits for its copies to be written back. The edit rewrites one
small file. On hosts, the volume is a Samba share on one lab host, and rsync reaches that host over a connection that is
open already, since the idle `up` includes trainup's login. Copies are compared with the source by content. The rows on
growth are whole first `up`s, of the small files alone or of the large one alone. Memory is the highest sum over `up`,
all that it starts, and trainup's program on the host, sampled in a run of its own."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from tests.lab import hosts, packages
from tests.lab.hosts.host import Plan
from tests.lab.sandbox import require_root
from tests.support import Project, descendants, project_in
from tests.support.project import UP

from .measuring import Bench, Figure, seconds
from .scale import peak_mebibytes
from .table import Row, at_most

FILES, MEBIBYTES = 50_000, 512
_NUMBERS = count()


def measure(bench: Bench) -> Iterator[Row]:
    packages.apt("rsync")
    yield from _on_local(Bench(bench.folder / "local", bench.rounds))
    # A lab host would have to hide each of those files from its /tmp.
    shutil.rmtree(bench.folder / "local")
    yield from _on_a_host(Bench(bench.folder / "hosts", bench.rounds))


def _on_local(bench: Bench) -> Iterator[Row]:
    volumes: dict[str, Any] = {"data": {}}
    with bench.project("files", {}, volumes=volumes) as project, bench.project("idle", {}, volumes=volumes) as idle:
        root = project.folder / ".trainup/files/dev"
        place = Place("`local`", bench, project, idle, f"{root}/volumes/data", f"{root}/copied", project.run)
        yield from place.rows()


def _on_a_host(bench: Bench) -> Iterator[Row]:
    require_root()
    with (
        hosts.start("cpu-hosts", [Plan("h1", 1, ("eth0", "eth1"), systemd=False)]) as lab,
        project_in(lab, bench.folder, "files", {}, "a phrase") as project,
        project_in(lab, bench.folder, "idle", {}, "a phrase", volumes={"idle": {"mount": "/idle"}}) as idle,
    ):
        host = lab.hosts["h1"]
        ssh = f"ssh -F {lab.env['LAB_SSH_CONFIG']} -o ControlPath=/run/kept"
        lab.sandbox.spawn("kept", [*ssh.split(), "-MN", "h1"])

        def programs() -> list[int]:
            return [pid for pid in descendants(host.pid) if _is_python(pid)]

        place = Place("hosts", bench, project, idle, "/data", "/data/.trainup", lambda *words: host.as_user(words))
        place.options, place.prefix, place.programs = ("-e", ssh), "h1:", programs
        yield from place.rows()


def _is_python(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().startswith("python")
    return False


@dataclass
class Place:
    title: str
    bench: Bench
    project: Project
    idle: Project
    volume: str
    ledgers: str
    run: Callable[..., str]
    """Runs a command on the machine that has those two folders."""
    options: tuple[str, ...] = ()
    prefix: str = ""
    """With `options`, how rsync gets there."""
    programs: Callable[[], list[int]] = list
    """trainup's processes there."""
    ours: str = ""
    theirs: str = ""
    """The latest copies."""

    def rows(self) -> Iterator[Row]:
        for project in (self.project, self.idle):
            project.env["XDG_CACHE_HOME"] = str(self.bench.folder / "cache")
            project.up()
        yield from self._beside_rsync(self._data(FILES, MEBIBYTES))
        yield from self._growth()

    def _beside_rsync(self, source: Path) -> Iterator[Row]:
        def first_up() -> float:
            self.project.volumes["data"].pop("files", None)
            self.project.up()
            return self._first_up(source)

        def first_rsync() -> float:
            self.theirs = self._new_folder(self.theirs)
            return self._checked(lambda: self._rsync(source, self.theirs, "-a"), source, self.theirs)

        def after_an_edit(work: Callable[[], object], copy: str) -> float:
            # Of another size each time, since rsync would miss a second edit within one second.
            edited.write_text(text := os.urandom(2048 + next(_NUMBERS)).hex())
            taken = _seconds(work)
            assert self.run("cat", f"{copy}/{edited.relative_to(source)}") == text
            return taken

        idle = partial(_seconds, self.idle.assert_settled)
        ours, theirs, spent = self.bench.compare(first_up, first_rsync, idle)
        yield self._row(1, f"{FILES:,} files and {MEBIBYTES} MiB onto a volume", ours, spent, theirs)

        rsync, edited = partial(self._rsync, source, self.theirs, "-a"), source / "050/25000.bin"
        unchanged = partial(_seconds, self.project.assert_settled)
        ours, theirs, spent = self.bench.compare(unchanged, partial(_seconds, rsync), idle, times=3)
        yield self._row(1.5, "The same with nothing changed", ours, spent, theirs)

        ways = (partial(after_an_edit, self.project.up, self.ours), partial(after_an_edit, rsync, self.theirs))
        ours, theirs, spent = self.bench.compare(*ways, idle, times=3)
        self._checked(self.project.up, source, self.ours)
        yield self._row(1.5, "The same with one file changed", ours, spent, theirs)

    def _row(self, limit: float, what: str, ours: Figure, idle: Figure, theirs: Figure) -> Row:
        more = Figure([whole - spent for whole, spent in zip(ours.values, idle.values, strict=True)])
        row = at_most(limit, f"{what}, less an idle `up`, {self.title}", more, "`rsync -a`", theirs)
        return row.profiled(f"the idle `up` takes {idle}.")

    def _growth(self) -> Iterator[Row]:
        many, few = self._data(FILES, 0), self._data(FILES // 10, 0)
        ours, theirs = self.bench.compare(partial(self._first_up, many), partial(self._first_up, few))
        yield at_most(10, f"`up` of {FILES:,} files, {self.title}", ours, f"{FILES // 10:,} files", theirs)
        large, small, tenth = self._data(0, MEBIBYTES), self._data(0, MEBIBYTES // 10), f"{MEBIBYTES // 10} MiB"
        ours, theirs = self.bench.compare(partial(self._first_up, large), partial(self._first_up, small))
        yield at_most(10, f"`up` of {MEBIBYTES} MiB, {self.title}", ours, tenth, theirs)
        yield at_most(
            1.1, f"`up` of {MEBIBYTES} MiB, {self.title}, memory", self._memory(large), tenth, self._memory(small)
        )

    def _first_up(self, source: Path) -> float:
        self._aim(source)
        return self._checked(self.project.up, source, self.ours)

    def _memory(self, source: Path) -> Figure:
        self._aim(source)
        peak = peak_mebibytes(self.project, ("pulumi", "--non-interactive", *UP), self.programs)
        self._verify(source, self.ours)
        return Figure([peak], "MiB")

    def _aim(self, source: Path) -> None:
        self.ours = self._new_folder(self.ours)
        self.project.volumes["data"]["files"] = {os.path.basename(self.ours): str(source)}
        self.run("rm", "-rf", self.ledgers)
        shutil.rmtree(self.bench.folder / "cache/trainup/digests", ignore_errors=True)

    def _new_folder(self, last: str) -> str:
        """The last one's small files stay, since ext4 is slow to make files just after many were deleted."""
        if last:
            self.run("rm", "-f", f"{last}/large.bin")
        return f"{self.volume}/set{next(_NUMBERS)}"

    def _checked(self, work: Callable[[], object], source: Path, copy: str) -> float:
        taken = _seconds(work)
        self._verify(source, copy)
        return taken

    def _verify(self, source: Path, copy: str) -> None:
        differing = self._rsync(source, copy, "-r", "--checksum", "--delete", "--dry-run", "--itemize-changes")
        assert not differing, differing[:1000]

    def _rsync(self, source: Path, copy: str, *options: str) -> str:
        return str(self.project.run("rsync", *self.options, *options, f"{source}/", f"{self.prefix}{copy}/"))

    def _data(self, files: int, mebibytes: int) -> Path:
        (folder := self.bench.folder / f"{files}-{mebibytes}").mkdir()
        for number in range(files):
            (file := folder / f"{number // 500:03}/{number:05}.bin").parent.mkdir(exist_ok=True)
            file.write_bytes(os.urandom(4096))
        with open(folder / "large.bin", "wb") as large:
            large.writelines(os.urandom(1 << 20) for _ in range(mebibytes))
        return folder


def _seconds(work: Callable[[], object]) -> float:
    os.sync()
    return seconds(work)
