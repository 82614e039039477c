import hashlib
import io
import tarfile

import pytest

from trainup.project import toolchain
from trainup.spec.problems import Refusal

RELEASE = toolchain.DOWNLOADED


@pytest.fixture
def releases(tmp_path, monkeypatch):
    """A machine with no Pulumi and no conda, and a folder laid out as Pulumi's releases are."""
    (tmp_path / "bin").mkdir()
    (folder := tmp_path / "releases" / f"v{RELEASE}").mkdir(parents=True)
    places = {"PATH": tmp_path / "bin", "HOME": tmp_path, "XDG_CACHE_HOME": tmp_path / "cache"}
    for name, value in {**places, "TRAINUP_PULUMI_RELEASES": folder.parent.as_uri()}.items():
        monkeypatch.setenv(name, str(value))
    program, packed = f"#!/bin/sh\necho v{RELEASE}\n".encode(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("pulumi/pulumi")
        member.size = len(program)
        archive.addfile(member, io.BytesIO(program))
    names = [f"pulumi-v{RELEASE}-{system}-{cpu}.tar.gz" for system in ("linux", "darwin") for cpu in ("x64", "arm64")]
    for name in names:
        (folder / name).write_bytes(packed.getvalue())
    digest = hashlib.sha256(packed.getvalue()).hexdigest()
    (folder / f"pulumi-{RELEASE}-checksums.txt").write_text("".join(f"{digest}  {name}\n" for name in names))
    return folder


def put_on_path(folder, script):
    (folder / "bin/pulumi").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin/pulumi").chmod(0o755)


@pytest.mark.parametrize(("version", "used"), [("v3.125.0", "bin"), ("v3.99.0", "cache/trainup/pulumi")])
def test_the_users_pulumi_is_used_unless_it_is_too_old(releases, tmp_path, version, used):
    put_on_path(tmp_path, f"echo {version}")
    assert toolchain.find_or_fetch() == tmp_path / used / "pulumi"


def test_our_own_wrapper_is_never_wrapped(releases, tmp_path):
    put_on_path(tmp_path, f"{toolchain.WRAPPER_MARK}\necho v3.200.0")
    assert toolchain.find_or_fetch() == tmp_path / "cache/trainup/pulumi/pulumi"


def test_a_damaged_download_leaves_nothing(releases, tmp_path):
    for archive in releases.glob("*.tar.gz"):
        archive.write_bytes(archive.read_bytes()[:-1])
    with pytest.raises(Refusal, match="does not match its published checksum"):
        toolchain.find_or_fetch()
    assert list((tmp_path / "cache/trainup").iterdir()) == []


def test_no_source_at_all_names_the_ways_on(releases):
    (releases / f"pulumi-{RELEASE}-checksums.txt").unlink()
    with pytest.raises(Refusal, match="install micromamba"):
        toolchain.find_or_fetch()


def test_a_mirror_with_no_scheme_is_refused(releases, monkeypatch):
    monkeypatch.setenv("TRAINUP_PULUMI_RELEASES", str(releases.parent))
    with pytest.raises(Refusal, match=r"(?s)unknown url type.*TRAINUP_PULUMI_RELEASES"):
        toolchain.find_or_fetch()


def test_the_wrapper_tells_which_pulumi_it_runs(releases, tmp_path, monkeypatch):
    (venv := tmp_path / "it's a venv").joinpath("bin").mkdir(parents=True)
    toolchain.write_wrapper(venv, pulumi := toolchain.find_or_fetch())
    monkeypatch.setattr("sys.prefix", str(venv))
    assert toolchain.of_wrapper() == pulumi


@pytest.mark.parametrize(("works", "used"), [(True, "pulumi-conda/bin"), (False, "pulumi")])
def test_conda_forge_comes_first_and_its_failure_is_told(releases, tmp_path, capsys, works, used):
    put_on_path(tmp_path, f"echo v{RELEASE}")
    program = (tmp_path / "bin/pulumi").rename(tmp_path / "package")
    install = f'/bin/mkdir -p "${{4#*=}}/bin" && /bin/cp "{program}" "${{4#*=}}/bin/pulumi"'
    script = install if works else "echo no channel >&2; exit 1"
    (manager := tmp_path / "bin/mamba").write_text(f"#!/bin/sh\n{script}\n")
    manager.chmod(0o755)
    assert toolchain.find_or_fetch() == tmp_path / "cache/trainup" / used / "pulumi"
    assert ("no channel" in capsys.readouterr().out) is not works
