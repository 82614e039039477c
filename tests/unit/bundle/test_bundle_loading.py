"""Small bundles in the real format. The lab's tests install real wheels; here that one step is left out."""

import fcntl
import hashlib
import io
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import asdict
from pathlib import Path

import pytest

from trainup import offline
from trainup.bundle import archive, loading, scratch
from trainup.bundle.platforms import Platform
from trainup.cli.bundle import list_
from trainup.spec.problems import Refusal

ABOUT = {"trainup": "0.1.0", "project": "demo", "stack": "prod", "created": "today", "notes": ["Bring a key."]}
ABOUT |= {"platform": asdict(Platform.like_this_one()), "folders": [], "images": {}, "hosts": {}}
FILES = {
    "project/Pulumi.yaml": "name: demo\n",
    "project/code/größe " + "long" * 30 + ".py": "print(1)\n",
    "manifests/operator.yaml": "kind: x\n" * 100,
    "programs/kubectl": "#!/bin/sh\n",
    "plugins/resource-command-v1.0.0/pulumi-resource-command": "#!/bin/sh\n",
}


@pytest.fixture(autouse=True)
def no_wheels(monkeypatch, tmp_path):
    def make(venv, *_):
        (venv / "bin").mkdir(parents=True, exist_ok=True)
        (venv / "trainup-bundle").touch()

    monkeypatch.setattr(loading, "_make_virtualenv", make)
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "far/pulumi"))


@pytest.fixture
def make(tmp_path):
    def made(files=FILES, **about):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        sources = {name: folder / str(number) for number, name in enumerate([*files, archive.LOADER])}
        for name, text in files.items():
            sources[name].write_text(text)
            sources[name].chmod(0o755 if text.startswith("#!") else 0o644)
        loading.write_loader(sources[archive.LOADER])
        archive.write(folder / "prod.tar", ABOUT | about, sources, folder / "none")
        return folder / "prod.tar"

    return made


@pytest.fixture
def project(tmp_path):
    return tmp_path / "far/my project"


def refused(bundle, project):
    with pytest.raises(Refusal) as caught:
        loading.load(bundle, project)
    assert not project.parent.exists()
    return str(caught.value)


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_loading_sets_the_project_up_and_twice_changes_nothing(make, project, capsys):
    loading.load(bundle := make(), project)
    assert (project / "Pulumi.yaml").read_text() == "name: demo\n"
    assert os.access(project / ".venv/bin/kubectl", os.X_OK)
    assert os.access(project.parent / "pulumi/plugins/resource-command-v1.0.0/pulumi-resource-command", os.X_OK)
    assert offline.loaded(project, "another").manifest("operator.yaml").read_text() == FILES["manifests/operator.yaml"]
    printed = capsys.readouterr()
    assert "Bring a key." in printed.out and "100%" in printed.err
    before = tree(project.parent)
    (project / ".trainup/.bundles/prod/manifests/operator.yaml").write_text("spoilt")
    loading.load(bundle, project)
    assert tree(project.parent) == before


def test_a_newer_bundle_replaces_only_the_files_that_nobody_has_touched(make, project, capsys):
    loading.load(make({f"project/{name}": "old" for name in ("plain", "edited", "gone", "gone but edited")}), project)
    for name in ("edited", "gone but edited", "own"):
        (project / name).write_text("mine")
    loading.load(make({f"project/{name}": "new" for name in ("plain", "edited", "own")}), project)
    found = {path.name: path.read_text() for path in project.iterdir() if path.is_file()}
    assert found == {"plain": "new", "edited": "mine", "own": "mine", "gone but edited": "mine"}
    assert capsys.readouterr().out.count("was kept as it is here") == 2


def test_a_changed_byte_or_a_cut_is_refused_before_anything_is_loaded(make, project):
    bundle, chance = make({name: text for name, text in FILES.items() if name.isascii()}), random.Random(6)
    whole = bundle.read_bytes()
    ends = [*range(3000), *range(len(whole) - 7000, len(whole))]
    for at in [*chance.sample(ends, 50), *chance.sample(range(len(whole)), 10), 0, len(whole) - 1]:
        for damaged in (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], whole[:at]):
            bundle.write_bytes(damaged)
            assert "damaged" in refused(bundle, project), at


@pytest.mark.parametrize(
    ("about", "said"),
    [
        ({"format": 2}, "has format 2, and this trainup reads up to 1"),
        ({"platform": ABOUT["platform"] | {"machine": "s390x"}}, "is for linux on s390x"),
        ({"platform": ABOUT["platform"] | {"python": "3.99"}}, "is for Python 3.99"),
        ({"platform": ABOUT["platform"] | {"glibc": "2.999"}}, "needs glibc 2.999"),
        ({"stack": "../up"}, "not in the format"),
        ({"folders": ["project/../up"]}, "leads out"),
        ({"hosts": {"debian-12/amd64": {"packages": {"samba": ["../up"]}}}}, "not in the format"),
    ],
)
def test_a_bundle_that_is_not_for_here_is_refused(make, project, about, said):
    assert said in refused(make(**about), project)


@pytest.mark.parametrize("name", ["../up", "project/../../up", "project//up", "elsewhere/up", "project"])
def test_a_path_that_leaves_the_folder_is_refused(make, project, name):
    assert "leads out" in refused(make({name: "x"}), project)


def test_a_link_in_place_of_a_file_is_refused(make, project):
    bundle = make({"project/link": ""})
    with tarfile.open(fileobj=io.BytesIO(bundle.read_bytes())) as old, tarfile.open(bundle, "w") as new:
        for member in old:
            content = old.extractfile(member)
            if member.name == "project/link":
                member.type, member.linkname = tarfile.SYMTYPE, ".."
            new.addfile(member, content)
    assert "'project/link' is not what its index lists" in refused(bundle, project)


def test_too_little_disk_is_named(make, project, monkeypatch):
    bundle = make()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1000, 900, 100))
    assert "has 100 B free" in refused(bundle, project)


def test_a_virtualenv_of_the_users_own_is_left_alone(make, project):
    (project / ".venv/bin").mkdir(parents=True)
    with pytest.raises(Refusal, match="a virtualenv of your own"):
        loading.load(make(), project)
    for name in ("trainup", "pulumi"):
        (project / ".venv/bin" / name).write_text("mine")
    loading.load(make(), project)
    assert (project / ".venv/bin/pulumi").read_text() == "mine" and (project / ".venv/bin/kubectl").exists()


def test_the_loader_needs_only_tar_and_the_standard_library(make, project):
    bundle = make()
    subprocess.run(["tar", "-xf", bundle, archive.LOADER], cwd=bundle.parent, check=True)
    bundle.write_bytes(bundle.read_bytes().replace(b"kind: x", b"kind: y"))
    command = [sys.executable, "-I", "-S", bundle.with_name(archive.LOADER), bundle, project]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "manifests/operator.yaml does not match its checksum" in done.stderr


def test_the_listing_names_every_file(make, capsys):
    bundle = archive.Archive(make())
    text = "\n".join([*bundle.summary(), *bundle.details()])
    assert all(name.partition("/")[2] in text for name in FILES) and bundle.checksum in text
    list_(bundle.path, as_json=True)
    entry = json.loads(capsys.readouterr().out)["files"]["project/Pulumi.yaml"]
    assert entry["sha256"] == hashlib.sha256(b"name: demo\n").hexdigest()


def test_work_that_is_interrupted_leaves_nothing_and_two_do_not_mix(tmp_path):
    place = tmp_path / "new/.partial"
    with pytest.raises(SystemExit), scratch.ending_cleanly(tmp_path), scratch.folder(place) as work:
        (work / "half").touch()
        os.kill(os.getpid(), 15)
    assert not place.parent.exists()
    (place / "trainup-scratch-killed/half").mkdir(parents=True)
    fcntl.flock(held := os.open(place, os.O_RDONLY), fcntl.LOCK_EX)
    with pytest.raises(Refusal, match="Another"), scratch.folder(place):
        pass
    os.close(held)
    with scratch.folder(place) as work:
        assert list(place.rglob("*")) == [work]
