"""The Python that a job's processes run under: the user's own, or a virtualenv kept for reuse.

It is also the part "python": what a job needs from the system to run as a plain process.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import urllib.parse
from pathlib import Path

from .. import linger, nvidia_smi, system
from ..protocol import Json
from ..system import HostError
from . import ledger, packages, privilege

_TORCH = re.compile(r"^\s*torch\s*($|[\[<>=!~@;#])", re.MULTILINE | re.IGNORECASE)
_FINDS_TORCH = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
_LONGEST_INSTALL = 3 * 3600
_PYTHON = "env/bin/python"


def with_torch(requirements: str | None) -> str:
    """Every job needs torch, and torch complains without numpy."""
    if requirements is None:
        return "torch\nnumpy\n"
    return requirements if _TORCH.search(requirements) else f"{requirements}\ntorch\n"


def named(python: str, needs_torch: bool) -> str:
    found = system.which(os.path.expanduser(python))
    if not found or (needs_torch and not system.attempt([found, "-c", _FINDS_TORCH]).ok):
        raise HostError(
            f"{python} has no torch." if found else f"There is no Python at {python}.",
            "Install torch for it, or leave the python setting out to have a virtualenv made.",
        )
    return found


def cache_of(message: Json) -> Path:
    return Path(os.path.expanduser(message["workDir"]), "environments")


def virtualenv(cache: Path, requirements: str | None, indexes: Json, torch_below: str | None = None) -> str:
    """Jobs with the same requirements share one, and none is ever changed once it is made."""
    text = with_torch(requirements)
    sources_without_logins = [re.sub("//[^/]*@", "//", url) for url in (indexes["main"] or "", *indexes["extra"])]
    remedy = "Check the job's requirements. If PyPI is out of reach, set packages.pipIndex."
    folder = _folder(cache, [text, torch_below] if torch_below else text, sources_without_logins)
    return _made(folder, text, [], index_variables(indexes), remedy, torch_below)


def from_bundle(message: Json) -> Json:
    """The Python of the virtualenv that has just those wheels. Unless they follow on standard input, it may be none."""
    folder, name = _folder(cache_of(message), message["files"], []), f"wheels-{os.getpid()}"
    if not message["follow"]:
        return {"python": str(folder / _PYTHON) if _is_made(folder) else None}
    wheels = packages.bundled_folder(message["folder"], name)
    text = "".join(f"{(wheels / file).as_uri()}\n" for file, _, _ in message["files"])
    remedy = "The wheels came from the bundle, and are for the python3 that the distribution ships."
    packages.receive({**message, "name": name})
    try:
        return {"python": _made(folder, text, ["--no-index", "--no-deps"], {}, remedy)}
    finally:
        packages.remove_bundled(wheels)


def index_variables(indexes: Json) -> dict[str, str]:
    """By the environment, since an index's address may hold a password."""
    urls = map(urllib.parse.urlsplit, filter(None, [indexes["main"], *indexes["extra"]]))
    variables = {
        "PIP_INDEX_URL": indexes["main"],
        "PIP_EXTRA_INDEX_URL": " ".join(indexes["extra"]),
        "PIP_TRUSTED_HOST": " ".join(str(url.hostname) for url in urls if url.scheme == "http"),
    }
    return {name: value for name, value in variables.items() if value}


def _folder(cache: Path, wanted: object, sources: list[str]) -> Path:
    # Hosts may share a home, where no lock keeps them apart.
    interpreter = [os.path.realpath(sys.executable), sys.version_info[:2], os.uname().nodename]
    return cache / system.fingerprint([wanted, sources, interpreter])[:16]


def _is_made(folder: Path) -> bool:
    return (folder / "requirements.txt").exists() and (folder / _PYTHON).exists()


def _made(
    folder: Path, text: str, options: list[str], variables: dict[str, str], remedy: str, torch_below: str | None = None
) -> str:
    python, wanted = str(folder / _PYTHON), folder / "wanted.txt"
    # /tmp is often a small memory disk, and torch's wheels are gigabytes.
    env = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1", "TMPDIR": str(folder), **variables}
    system.make_folders(folder, 0o700)
    with system.locked(folder):
        if not _is_made(folder):
            shutil.rmtree(folder / "env", ignore_errors=True)
            system.run([sys.executable, "-m", "venv", str(folder / "env")], timeout=600)
            system.write_text(wanted, text)
            install = [python, "-m", "pip", "install", "--no-cache-dir", "-q", *options, "-r", str(wanted)]
            fitting = nvidia_smi.fitting_torch(torch_below)
            try:
                system.run([*install, *fitting], env=env, timeout=_LONGEST_INSTALL, remedy=remedy)
            except HostError as error:
                if not (torch_below and re.search("ResolutionImpossible|No matching distribution", error.message)):
                    raise
                # The job's own choice may be a build for an older CUDA. If it is not, the launcher fails the node.
                system.run(install, env=env, timeout=_LONGEST_INSTALL, remedy=remedy)
            os.replace(wanted, folder / "requirements.txt")
    return python


def _must_linger(request: Json) -> bool:
    """Whether root has to turn it on, as it does where the host has no polkit."""
    if not system.has_systemd() or request["uid"] == 0 or request["noRoot"]:
        return False
    logind = system.attempt(["systemctl", "is-active", "--quiet", "systemd-logind"]).ok
    return logind and not linger.is_on(request["login"])


def to_install(request: Json) -> list[str]:
    can_do_without = request["python"] or system.attempt([sys.executable, "-c", "import ensurepip"]).ok
    return [] if can_do_without else ["python3-venv"]


def as_the_user(function: str, request: Json, folder: str) -> Json:
    """Comes before each of the four functions, and adds to its request. Root has another `~`, and may not see ours."""
    if function == "remove":
        linger.release(folder, "python")
        return {}
    if function == "apply":
        linger.claim(folder, "python")
    return {
        "isFound": not request["python"] or bool(system.which(os.path.expanduser(request["python"]))),
        "missing": to_install(request),
    }


def differences(request: Json) -> list[str]:
    found = [f"{name} is not installed" for name in request["missing"]]
    is_off = _must_linger(request) or linger.can_switch_on()
    return found + (["the user's lingering is turned off"] if is_off else [])


def check(request: Json) -> None:
    if not request["isFound"]:
        raise HostError(
            f"There is no Python at {request['python']}.",
            "Correct the python setting, or leave it out to have a virtualenv made.",
        )
    if peril := linger.peril():
        raise HostError(*peril)
    if request["missing"]:
        packages.require_supported("Python's venv module")
        if request["noRoot"]:
            raise privilege.needs_root("Installing python3-venv", request["noRoot"])


def apply(request: Json) -> None:
    if request["missing"]:
        packages.install(request, request["missing"])
    key = f"linger {request['login']}"
    if not request["noRoot"] and (_must_linger(request) or ledger.get(key)):
        ledger.put(key, sorted({*(ledger.get(key) or []), request["owner"]}))
        system.run(["loginctl", "enable-linger", request["login"]])


def remove(request: Json) -> None:
    key = f"linger {request['login']}"
    if not request["noRoot"] and ledger.get(key):
        others = [owner for owner in ledger.get(key) if owner != request["owner"]]
        if not others:
            system.attempt(["loginctl", "disable-linger", request["login"]])
        ledger.put(key, others or None)
