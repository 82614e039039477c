"""Volumes as Linux's own CIFS and NFS clients mount them, with the real smbd and nfsd."""

import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

import trainup
from trainup.machines import parts
from trainup.spec.machines import Packages, Volume

from .. import packages
from . import guest


@pytest.mark.extended
def test_locks_links_and_caches_on_kernel_mounts(tmp_path):
    packages.apt("samba", "cifs-utils")
    server = SimpleNamespace(stack="demo/dev", address="127.0.0.1", facts=SimpleNamespace(login="alice"))
    share = parts.share("data", Volume(mount="/srv/data"), server, [], Packages())
    login = {"server": server.address, "share": "dev-data", "username": share.request["username"], "password": "lab"}
    # With a connection of its own, each mount is a client of its own.
    volumes = {
        "a": Volume(mount="/srv/a", options=["nosharesock"]),
        "b": Volume(mount="/srv/b", options=["nosharesock"]),
        "nobrl": Volume(mount="/srv/nobrl", options=["nosharesock", "nobrl"]),
        "nas": Volume(kind="smb", mount="/srv/nas", options=["nosharesock"], **login),
        "nfs": Volume(kind="nfs", mount="/srv/home", server=server.address, path="/export", options=["vers=4.2"]),
    }
    wanted = {"share": vars(share)}
    for name, volume in volumes.items():
        wanted[name] = vars(parts.mount("data", volume, server if volume.kind == "samba" else None, Packages()))
    (tmp_path / "parts.json").write_text(json.dumps(wanted))
    script = Path(__file__).with_name("kernel_mounts.py")
    words = ["python3", "-I", script, Path(trainup.__file__).parent, tmp_path / "parts.json"]

    console = guest.run(shlex.join(map(str, words)), tmp_path)

    found = dict(json.loads(line) for line in re.findall(r"(?m)^found (.*)", console))
    assert found == dict.fromkeys(re.findall(r"@note\ndef (\w+)", script.read_text()), True), console
