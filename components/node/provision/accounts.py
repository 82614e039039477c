"""The login user inside a container. What a job writes belongs to them, but the image has no account for them."""

from __future__ import annotations

import os
import pwd

from . import images, installation, system
from .system import Json

_HOME = "/tmp"
_READS_PASSWD = "import os; os.path.exists('/etc/passwd') and print(open('/etc/passwd').read())"


def variables() -> dict[str, str]:
    """Enough for most programs."""
    return {"USER": pwd.getpwuid(os.getuid()).pw_name, "HOME": _HOME} if os.getuid() else {}


def mounts(message: Json, image: str, python: str) -> list[Json]:
    """ssh and sshd insist on an account, so the image's /etc/passwd is covered with a copy that has one."""
    if not os.getuid():
        return []
    options = ["--rm", "--network=none", "--env=NVIDIA_VISIBLE_DEVICES=void", f"--entrypoint={python}"]
    lines = images.Client(message).attempt("run", *options, image, "-c", _READS_PASSWD).output.splitlines()
    own = [variables()["USER"], "x", str(os.getuid()), str(os.getgid()), "", _HOME, "/bin/sh"]
    others = [fields for fields in (line.split(":") for line in lines) if len(fields) == len(own)]
    kept = [fields for fields in others if fields[0] != own[0] and fields[2] != own[2]]
    text = "".join(f"{':'.join(fields)}\n" for fields in [*kept, own])
    file = installation.programs(message) / f"passwd-{system.fingerprint(text)[:16]}"
    system.make_folders(file.parent, 0o700)
    if not file.exists():
        system.write_text(file, text)
    return [{"path": str(file), "mount": "/etc/passwd", "readOnly": True}]
