"""A recipe as a Dockerfile. What it says about mirrors goes into files that the steps see and no layer keeps."""

import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr

from ..node.provision.packages import source_lines
from ..spec.base import reveal
from ..spec.images import Image, PackageMirrors

SSH_PACKAGES = ("openssh-server", "openssh-client", "pdsh")
_STEPS = Path(__file__).with_name("steps")
_MOUNT = "/run/trainup"
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_FIT_FOR_NETRC = re.compile(r"""[^\s"'#\\]+""")


def dockerfile(image: Image) -> str:
    steps = {"apt": [*image.apt, *(SSH_PACKAGES if image.ssh else ())], "pip": list(image.pip)}
    runs = [
        # In this form no shell reads the user's words.
        f"RUN --mount=type=bind,target={_MOUNT} {json.dumps(['/bin/sh', f'{_MOUNT}/{step}.sh', *words])}\n"
        for step, words in steps.items()
        if words
    ]
    return f"FROM {image.base}\nUSER 0\n{''.join(runs)}"


def files(mirrors: PackageMirrors, certificate: str | None) -> dict[str, str]:
    """The build's context."""
    found = {step.name: step.read_text() for step in _STEPS.glob("*.sh")} | _pip_files(mirrors)
    if sources := [reveal(each) for each in mirrors.apt]:
        for name, key in (("sources.list", "VERSION_CODENAME"), ("ubuntu.list", "UBUNTU_CODENAME")):
            found[name] = "".join(f"{line}\n" for line in source_lines(sources, {key: "@CODENAME@"}))
    return found | ({"ca.crt": f"{certificate}\n"} if certificate else {})


def secrets(mirrors: PackageMirrors) -> list[str]:
    """What must be masked in a build's output."""
    given = [each for each in (*mirrors.apt, mirrors.pip_index, *mirrors.pip_extra_indexes) if each]
    logins = [login[:-1].split(":", 1)[-1] for each in given for login in _LOGIN.findall(reveal(each))]
    whole = [reveal(each).rstrip("/") for each in given if isinstance(each, SecretStr)]
    return list(filter(None, [*whole, *logins, *map(unquote, logins)]))


def _pip_files(mirrors: PackageMirrors) -> dict[str, str]:
    """Logins go into a netrc where they can, since pip hands an index's address to its helpers as an argument."""
    indexes = [("--index-url", mirrors.pip_index), *(("--extra-index-url", url) for url in mirrors.pip_extra_indexes)]
    options, logins = [], dict[str | None, tuple[str, str]]()
    for option, written in indexes:
        if url := reveal(written):
            parts = urlsplit(url)
            login = unquote(parts.username or ""), unquote(parts.password or "")
            if all(map(_FIT_FOR_NETRC.fullmatch, login)) and logins.setdefault(parts.hostname, login) == login:
                url = _LOGIN.sub("", url, count=1)
            options.append(f"{option} {url}\n")
            if parts.scheme == "http":
                options.append(f"--trusted-host {parts.netloc.rpartition('@')[2]}\n")
    netrc = "".join(f"machine {host} login {user} password {password}\n" for host, (user, password) in logins.items())
    return {"indexes.txt": "".join(options), "netrc": netrc}
