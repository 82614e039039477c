"""The same cases through each transport: a folder, the hosts' program, and the helper pod's scripts in BusyBox."""

import hashlib
import json
import os
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest

from tests.support import until
from trainup.machines import parts
from trainup.machines.reach import Remote
from trainup.machines.ssh import route, session
from trainup.machines.uploads import Upload
from trainup.node import system
from trainup.runs.status import RunStatus
from trainup.spec.kubernetes import Volume
from trainup.spec.machines import Host
from trainup.spec.problems import Refusal, refuse_any
from trainup.targets.kubernetes import helper, kubectl, uploads
from trainup.targets.local import volumes as local
from trainup.targets.local.volumes import Folder, versions
from trainup.volumes import sources, sync

AWKWARD = "-a b\n'$(c)\"*"


def stamp(path):
    return [path.stat().st_size, path.stat().st_mtime_ns]


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Local:
    def __init__(self, top, monkeypatch):
        self.top, self.source, self.path = top, top / "data", top / "store/root/volumes/v"
        self.path.mkdir(parents=True)

    def transport(self):
        return Folder("v", self.top / "store/root"), None

    def old_ledger(self, names):
        files = {f"set/{name}": stamp(self.source / name) + stamp(self.path / "set" / name) for name in names}
        return self.top / "store/root/copied/v.json", files

    def compare(self):
        return self.transport()[0].compare({"set": self.source})[1]

    def up(self):
        difference = self.compare()
        sync.apply(difference)
        return difference


class ByProvider(Local):
    """As `up` does it with many files."""

    def __init__(self, top, monkeypatch):
        super().__init__(top, monkeypatch)
        monkeypatch.setattr(local, "_WORTH_A_PROCESS", 0)

    def up(self, meanwhile=lambda: None):
        files, difference = self.transport()[0].compare({"set": self.source})
        refuse_any(difference.conflicts)
        self.transport()[0].hand_over(files, difference)
        meanwhile()
        if difference.copies:
            self.transport()[0].copy_due()
        return difference


class OnHost(Local):
    def __init__(self, top, monkeypatch):
        super().__init__(top, monkeypatch)
        monkeypatch.setattr(route, "resolve", lambda *_: SimpleNamespace(address="here", port=22, bastion=None))
        client = SimpleNamespace(argv=lambda: ["sh", "-c"], environment=lambda: None, login=bool)
        monkeypatch.setattr(session, "Client", lambda *_: client)
        self.host = Remote("h1", Host(address="127.0.0.1", workDir=str(top / "work"), sudo=False), "demo/dev")
        self.host.call("install", token="first")

    def transport(self):
        files = sources.scan("v", {"set": self.source})["set"]
        return Upload("v", self.host, str(self.path), "set", files), files

    def compare(self):
        return self.transport()[0].compare()

    def old_ledger(self, names):
        files = {f"set/{name}": [sha256(self.source / name), *stamp(self.path / "set" / name)] for name in names}
        return self.path / f".trainup/files-{system.fingerprint('set')[:16]}", files


class InPod(Local):
    def __init__(self, top, monkeypatch):
        super().__init__(top, monkeypatch)
        if not (busybox := shutil.which("busybox")):
            pytest.skip("needs BusyBox")
        (top / "bin").mkdir()
        subprocess.run([busybox, "--install", "-s", top / "bin"], check=True)
        monkeypatch.setattr(uploads, "ROOT", str(self.path))
        monkeypatch.setattr(
            kubectl, "command", lambda words: ["env", f"PATH={top / 'bin'}", *words[words.index("--") + 1 :]]
        )

    def transport(self):
        files = sources.scan("v", {"set": self.source})["set"]
        return uploads.Claim("v", helper.Helper(SimpleNamespace(flags=[]), "space", "pod"), "tag"), files

    def compare(self):
        return sync.compare(*self.transport())

    def old_ledger(self, names):
        return self.path / "trainup/copied-tag.json", [f"set/{name}" for name in names]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "data/sub").mkdir(parents=True)
    for name in ("a", "sub/b"):
        (tmp_path / "data" / name).write_text("first")
        os.utime(tmp_path / "data" / name, (1e9, 1e9))
    return tmp_path / "data"


@pytest.fixture(params=[Local, ByProvider, OnHost, InPod])
def volume(request, tmp_path, monkeypatch):
    return request.param(tmp_path, monkeypatch)


def held(volume):
    top = volume.path / "set"
    return {str(file.relative_to(top)): file.read_text() for file in top.rglob("*") if file.is_file()}


def test_files_are_copied_once_and_again_only_when_they_differ(volume, data):
    (data / AWKWARD).mkdir()
    (data / AWKWARD / AWKWARD).write_text("")
    (data / "a").chmod(0o755)
    assert len(volume.compare().copies) == 3 and not os.listdir(volume.path)
    volume.up()
    assert held(volume) == {"a": "first", "sub/b": "first", f"{AWKWARD}/{AWKWARD}": ""}
    assert [os.access(volume.path / "set" / name, os.X_OK) for name in ("a", "sub/b")] == [True, False]

    os.utime(data / "a", (0, 0))
    os.utime(volume.path / "set/sub/b", (0, 0))
    idle = volume.up()
    assert (idle.copies, idle.warnings) == ({}, [])

    (data / "a").write_text("other")
    [harm] = volume.compare().obstacles([RunStatus("long", "", 1, "running")])
    assert "would replace" in harm.message and "set/a" in harm.message
    assert list(volume.up().copies) == ["set/a"] and held(volume)["a"] == "other"


@pytest.mark.parametrize("tick", [10**7, 2 * 10**9])
def test_an_edit_in_the_tick_of_the_last_scan_is_seen(volume, data, monkeypatch, tick):
    """On a machine so fast that time passes only while trainup sleeps."""
    now = written = 10**18 + tick

    def sleep(seconds):
        nonlocal now
        now += round(seconds * 1e9)

    def stat(name, **options):
        about = os.stat(name, **options)
        times = dict.fromkeys(("st_mtime_ns", "st_ctime_ns"), written - written % tick)
        return (
            SimpleNamespace(st_mode=about.st_mode, st_size=about.st_size, st_ino=1, **times) if name == "a" else about
        )

    shutil.rmtree(data / "sub")
    monkeypatch.setattr(sources, "os", SimpleNamespace(**vars(os) | {"stat": stat}))
    for module in (sources, local):
        monkeypatch.setattr(module, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: 0, time_ns=time.time_ns))
    volume.up()
    (data / "a").write_text("other")
    written = now
    volume.up()
    assert held(volume) == {"a": "other"}


def test_an_edit_that_keeps_the_size_and_sets_the_time_back_is_seen(volume, data):
    volume.up()
    (data / "a").write_text("other")
    os.utime(data / "a", (1e9, 1e9))
    assert list(volume.up().copies) == ["set/a"] and held(volume)["a"] == "other"


def test_another_source_with_the_same_size_and_times_is_seen(volume, data, monkeypatch):
    """As when a script has written both in one tick."""

    def stat(name, **options):
        about = os.stat(name, **options)
        kept = {key: getattr(about, key) for key in ("st_mode", "st_size", "st_ino")}
        return SimpleNamespace(**kept, st_mtime_ns=10**18 + 1, st_ctime_ns=10**18 + 1)

    monkeypatch.setattr(sources, "os", SimpleNamespace(**vars(os) | {"stat": stat}))
    (other := data.with_name("other")).mkdir()
    (other / "a").write_text("other")
    volume.up()
    data.rename(data.with_name("earlier"))
    data.symlink_to(other)
    assert list(volume.up().copies) == ["set/a"] and held(volume)["a"] == "other"


def test_no_edit_of_a_new_copy_can_have_its_time(volume):
    volume.up()
    assert (volume.path / "set/a").stat().st_mtime <= time.time() - 2


def test_a_source_that_only_got_another_link_is_no_conflict(volume, data):
    volume.up()
    (volume.path / "set/a").write_text("tuned")
    os.link(data / "a", data.with_name("link"))
    assert "set/a" in volume.up().warnings[0].message and held(volume)["a"] == "tuned"


def test_files_of_all_sizes_arrive_in_their_places(volume, data):
    sizes = [0, 1, *[300_000] * 60, (1 << 20) - 1, 1 << 20, (1 << 20) + 1, 5 << 20, 7]
    for number, size in enumerate(sizes):
        (data / f"{number % 3}/{number}").parent.mkdir(exist_ok=True)
        (data / f"{number % 3}/{number}").write_text(os.urandom(size).hex()[:size])
    volume.up()
    assert held(volume) == {str(file.relative_to(data)): file.read_text() for file in data.rglob("*") if file.is_file()}
    assert volume.compare().copies == {}


def test_a_copy_that_is_changed_between_the_plan_and_the_upload_stays(tmp_path, monkeypatch, data):
    volume = ByProvider(tmp_path, monkeypatch)
    volume.up()
    (data / "a").write_text("second")
    with pytest.raises(Refusal, match="changed both"):
        volume.up(meanwhile=lambda: (volume.path / "set/a").write_text("tuned"))
    assert held(volume)["a"] == "tuned"


def test_a_touched_source_is_compared_only_once(tmp_path, monkeypatch, data):
    volume = ByProvider(tmp_path, monkeypatch)
    volume.up()
    os.utime(data / "a")
    assert volume.up().copies == {}
    monkeypatch.setattr(Folder, "read", lambda _, files: pytest.fail(f"read {files}"))
    volume.up()


def test_a_folders_ledger_stays_short_and_survives_a_line_that_was_cut_off(tmp_path, monkeypatch, data):
    volume, ledger = Local(tmp_path, monkeypatch), tmp_path / "store/root/copied/v.json"
    for turn in range(8):
        (data / "a").write_text("a" * turn)
        volume.up()
        ledger.write_text(ledger.read_text() + '\n{"format": 2, "files": {"set/a": [')
    assert ledger.read_text().count("\n") <= 10
    (data / "sub/b").write_text("second")
    assert list(volume.up().copies) == ["set/sub/b"]


def test_a_hosts_upload_is_complete_after_files_came_and_went(tmp_path, monkeypatch, data):
    volume = OnHost(tmp_path, monkeypatch)
    volume.up()
    (data / "a").rename(data / "c")
    assert list(volume.up().copies) == ["set/c"]
    upload, _ = volume.transport()
    volume.host.call("apply", part=vars(upload.part), token="t")
    assert not upload.is_due and set(held(volume)) == {"a", "c", "sub/b"}


def test_an_idle_look_reads_no_file(volume, monkeypatch):
    volume.up()
    monkeypatch.setattr(sources.system, "digest_of", lambda path: pytest.fail(f"read {path}"))
    monkeypatch.setattr(type(volume.transport()[0]), "read", lambda _, files: pytest.fail(f"read {files}"))
    assert volume.compare().copies == {}


@pytest.mark.parametrize("edit", ["tuned", "tuned for longer"])
def test_a_copy_that_was_changed_is_left_until_it_is_deleted(volume, data, edit):
    volume.up()
    (volume.path / "set/a").write_text(edit)
    for _ in range(2):
        (data / "sub/b").write_text(news := str(time.time_ns()))
        [warning] = volume.up().warnings
        assert "set/a" in warning.message and "Delete" in warning.remedy
        assert held(volume) == {"a": edit, "sub/b": news}
    (volume.path / "set/a").unlink()
    assert volume.up().warnings == [] and held(volume)["a"] == "first"


def test_a_file_that_changed_on_both_sides_is_refused_before_any_is_copied(volume, data):
    volume.up()
    (volume.path / "set/a").write_text("tuned")
    for name in ("0", "a", "sub/b"):
        (data / name).write_text("second")
    with pytest.raises(Refusal, match=r"changed both on the volume and here: \S*set/a"):
        volume.up()
    assert held(volume) == {"a": "tuned", "sub/b": "first"}


@pytest.mark.parametrize("name", ["a", "a/in a folder", "sub"])
def test_what_we_did_not_copy_is_never_replaced(volume, name):
    (volume.path / "set" / name).parent.mkdir(parents=True)
    (volume.path / "set" / name).write_text("other")
    with pytest.raises(Refusal, match="which this stack did not put there"):
        volume.up()
    assert held(volume) == {name: "other"}


def test_an_equal_file_is_adopted_and_none_is_deleted(volume, data):
    shutil.copytree(data, volume.path / "set", copy_function=shutil.copy)
    assert volume.up().copies == {}
    (data / "a").unlink()
    (data / "sub/b").write_text("second")
    volume.up()
    assert held(volume) == {"a": "first", "sub/b": "second"}


def test_an_interrupted_copy_leaves_whole_files_and_converges(volume, data):
    volume.up()
    for name in ("a", "sub/b"):
        (data / name).write_text("second" * 400_000)
    difference = volume.compare()
    (data / "sub/b").unlink()
    ledgers = {file: stamp(file) for file in volume.path.glob(".trainup/files-*")}
    with pytest.raises(FileNotFoundError):
        sync.apply(difference)
    # A host's program outlives its connection by a moment, and writes its ledger last.
    until(lambda: all(stamp(file) != before for file, before in ledgers.items()))
    assert held(volume)["sub/b"] == "first" and held(volume)["a"] in ("first", "second" * 400_000)
    (data / "sub/b").write_text("third")
    assert volume.up().warnings == []
    assert held(volume) == {"a": "second" * 400_000, "sub/b": "third"}


def test_the_last_releases_ledger_opens_whole(volume, data):
    (data / "c").write_text("first")
    shutil.copytree(data, volume.path / "set")
    ledger, files = volume.old_ledger(["a", "sub/b", "c"])
    ledger.parent.mkdir()
    ledger.write_text(json.dumps({"format": 1, "files": files}))
    idle = volume.compare()
    assert (idle.copies, idle.conflicts, idle.warnings) == ({}, [], [])

    (data / "a").write_text("other")
    (volume.path / "set/c").write_text("tuned")
    os.utime(volume.path / "set/c", (time.time() + 5,) * 2)
    if isinstance(volume, InPod):
        # That ledger cannot tell this from an upload of an edit, after which the source was edited again.
        assert "set/c" in volume.compare().conflicts[0].message
        (data / "c").write_text("tuned")
        assert list(volume.up().copies) == ["set/a"]
        (data / "c").write_text("first")
        assert list(volume.up().copies) == ["set/c"]
        return
    for copies in (["set/a"], []):
        difference = volume.up()
        assert list(difference.copies) == copies and "set/c" in difference.warnings[0].message
    assert held(volume) == {"a": "other", "sub/b": "first", "c": "tuned"}


def test_a_host_counts_a_deleted_copy_as_drift_but_not_a_changed_one(tmp_path, monkeypatch):
    volume = OnHost(tmp_path, monkeypatch)
    volume.up()
    upload, _ = volume.transport()
    volume.host.call("apply", part=vars(upload.part), token="t")
    (volume.path / "set/a").write_text("tuned")
    assert not upload.is_due and "set/a" in upload.compare().warnings[0].message
    (volume.path / "set/a").unlink()
    volume.host.reviews.clear()
    assert parts.verdict(volume.host, upload.part).drift == ("set/a went missing",)


def test_a_folders_version_changes_only_with_a_copy(tmp_path, data):
    volume = Local(tmp_path, None)
    volume.up()
    first = versions(tmp_path / "store/root")
    volume.up()
    assert versions(tmp_path / "store/root") == first
    (data / "c").write_text("")
    volume.up()
    assert versions(tmp_path / "store/root")["v"] != first["v"]


def test_a_claims_version_is_that_of_the_last_release(tmp_path, data):
    (data / "large").write_bytes(bytes(uploads.HASHED_BYTES + 1))
    sources.scan("v", {"set": data})
    marks = {"a": sha256(data / "a"), "large": stamp(data / "large")[1], "sub/b": sha256(data / "sub/b")}
    text = "".join(f"set/{name}\0{stamp(data / name)[0]}\0{mark}\0" for name, mark in marks.items())
    site = SimpleNamespace(root=tmp_path, scans={}, fingerprints={})
    assert (
        uploads.fingerprint(site, "v", Volume(files={"set": "data"})) == hashlib.sha256(text.encode()).hexdigest()[:16]
    )


def test_two_sources_for_one_name_are_refused(data):
    with pytest.raises(Refusal, match="would both be set/sub/b"):
        sources.scan("v", {"set": data, "set/sub/b": data / "a"})


def test_too_many_files_are_refused_before_any_is_read(data, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILES", 3)
    monkeypatch.setattr(sources.system, "digest_of", lambda path: pytest.fail(f"read {path}"))
    with pytest.raises(Refusal, match="more than 3 files"):
        sources.scan("v", {"one": data, "two": data})


def test_a_folder_is_not_copied_into_itself(tmp_path):
    folder = Folder("v", tmp_path / "work/root")
    files, difference = folder.compare({"all": tmp_path})
    sync.apply(difference)
    assert files and Folder("v", tmp_path / "work/root").compare({"all": tmp_path})[1].copies == {}
