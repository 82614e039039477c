"""As root in the guest: sets a share and mounts up with trainup's code, and prints what jobs would find there."""

import fcntl
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

sys.path.append(sys.argv[1])
from node.launch.workdir import Workdir
from node.provision import binds, fstab, parts

PARTS = json.loads(Path(sys.argv[2]).read_text())
WHO = {"login": "alice", "uid": 2001, "gid": 2001, "noRoot": None, "secrets": {"password": "lab"}}
SERVER, CLIENT, OTHER, NAS, NOBRL = (Path("/srv", name) for name in ("data", "a", "b", "nas", "nobrl"))


def sh(command):
    subprocess.run(command, shell=True, check=True)


def apply(name, **changes):
    request = {**PARTS[name]["request"], **WHO, "owner": f"demo/dev/{name}", **changes}
    parts.perform({"0": {"kind": PARTS[name]["kind"], "do": "apply", "request": request}})


def note(function):
    try:
        found = function()
    except Exception as error:
        found = repr(error)
    print(f"\nfound {json.dumps([function.__name__, found])}", flush=True)


def is_kept_out(lock, holder, other):
    with open(holder / "lock", "w") as file:
        lock(file, fcntl.LOCK_EX)
        if not os.fork():
            try:
                lock(os.open(other / "lock", os.O_WRONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                os._exit(1)
            os._exit(0)
        return bool(os.wait()[1])


sh("useradd --uid 2001 alice && modprobe -a cifs nfsd nfsv4 cmac gcm ccm sha512_generic nls_utf8")
for name in ("share", "a", "b", "nobrl"):
    apply(name)


@note
def a_locked_file_can_be_used():
    with open(CLIENT / "log", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        (CLIENT / "log").write_text("x")
        return (OTHER / "log").read_text() == "x"


@note
def locks_hold_between_hosts():
    pairs = (fcntl.flock, CLIENT, OTHER), (fcntl.lockf, CLIENT, SERVER), (fcntl.lockf, SERVER, CLIENT)
    return all(is_kept_out(*each) for each in pairs)


@note
def no_client_keeps_an_old_copy():
    with open(CLIENT / "state", "w+b", 0) as file:
        file.write(b"old")
        before = (SERVER / "state").read_text()
        (SERVER / "state").write_text("new")
        return (before, os.pread(file.fileno(), 3, 0)) == ("old", b"new")


@note
def clients_follow_the_servers_links():
    (SERVER / "cwd").mkdir()
    (SERVER / "cwd").chmod(0o777)
    (SERVER / "corpus").write_text("words")
    Workdir(str(SERVER / "cwd"), print).put_links({"in": "../corpus"})
    return (CLIENT / "cwd/in").read_text() == "words"


@note
def sqlite_works_with_nobrl():
    return sqlite3.connect(NOBRL / "db").execute("create table runs(id)").fetchall() == []


@note
def an_upgrade_leaves_a_busy_mount():
    apply("nas", symlinks=False)
    with open(NAS / "open", "w") as file:
        apply("share")
        apply("nas")
        return file.write("x") == 1


@note
def links_work_on_a_share_of_the_users():
    sh(f"umount {NAS} && mount {NAS}")
    Workdir(str(NAS), print).put_links({"system": "/etc"})
    return (NAS / "system/passwd").exists()


sh("mount --mkdir -t tmpfs -o uid=2001,gid=2001,mode=750 disk /srv/export")
sh("mkdir -p /var/lib/nfs && touch /var/lib/nfs/etab /etc/exports")
sh("mount -t nfsd nfsd /proc/fs/nfsd && exportfs -o ro,fsid=0 127.0.0.1:/srv")
sh("exportfs -o rw,root_squash,fsid=1 127.0.0.1:/srv/export")
sh("rpc.mountd -N 3 && rpc.nfsd -N 3")


@note
def an_export_that_squashes_root_is_mounted():
    apply("nfs")
    return not os.access("/srv/home", os.R_OK)


@note
def folders_in_it_are_known_to_be_closed():
    sh("runuser -u alice mkdir /srv/home/sets")
    try:
        fstab.check_reach("/srv/home/new")
    except fstab.HostError:
        return binds.denied({"paths": ["/srv/home", "/srv/home/sets"]}) == {"paths": ["/srv/home/sets"]}
    return False
