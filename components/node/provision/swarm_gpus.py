"""The part "swarm-gpus": NVIDIA's runtime gives a task the GPUs that the swarm has reserved for it, and no others."""

from __future__ import annotations

import re

from .. import system
from ..protocol import Json
from ..system import HostError
from . import ledger, privilege

PATH = "/etc/nvidia-container-runtime/config.toml"
_SETTING = re.compile(r"""^[ \t]*swarm-resource[ \t]*=[ \t]*["']([^"'\n]*)["'].*\n?""", re.MULTILINE)
_KEY = "swarm-resource"
AT_BOOT = "/etc/tmpfiles.d/trainup.conf"
LOCK_FOLDER = "/tmp/trainup-gpu-locks"
# A boot empties /tmp, and the swarm rejects a task that binds a folder which is not there.
_ENTRY = f"d {LOCK_FOLDER} 1777 root root -"
_OWNER = "GPU claims"


def variable(resource: str) -> str:
    """In which the swarm tells a task its share of that resource."""
    return f"DOCKER_RESOURCE_{resource.upper()}"


def _names(text: str) -> list[str]:
    found = _SETTING.search(text)
    return [name.strip() for name in found[1].split(",") if name.strip()] if found else []


def with_names(text: str, names: list[str]) -> str:
    """The setting belongs to no table, so a new line goes to the very top."""
    line = f'swarm-resource = "{",".join(names)}"\n' if names else ""
    return _SETTING.sub(lambda _: line, text, 1) if _SETTING.search(text) else line + text


def _same(one: str, other: str) -> bool:
    return _names(one) == _names(other) and with_names(one, []) == with_names(other, [])


def differences(request: Json) -> list[str]:
    wanted = variable(request["resource"])
    found = [] if wanted in _names(system.read_text(PATH) or "") else [f"{PATH} lacks {wanted} in swarm-resource"]
    if not request["noRoot"] and system.has_systemd() and not ledger.has_block(AT_BOOT, _OWNER, _ENTRY):
        found.append(f"{AT_BOOT} lacks the line for {LOCK_FOLDER}")
    return found


def check(request: Json) -> None:
    if request["noRoot"] and differences(request):
        raise privilege.needs_root(f"Setting swarm-resource in {PATH}", request["noRoot"])


def check_toolkit() -> None:
    version = re.search(r"version (1\.18\.\d+)", system.attempt(["nvidia-container-runtime", "--version"]).output)
    if version and not re.search(r"""^\s*mode\s*=\s*["']legacy""", system.read_text(PATH) or "", re.MULTILINE):
        raise HostError(
            f"NVIDIA's container toolkit {version[1]} ignores the GPUs that a swarm reserves.",
            f'Upgrade it to 1.19 or newer, or set mode = "legacy" in {PATH}.',
        )


def _claim(request: Json, wanted: str | None) -> None:
    if request["noRoot"]:
        return
    noted, text = ledger.get(_KEY) or {"claims": {}, "added": []}, system.read_text(PATH) or ""
    claims = {owner: name for owner, name in {**noted["claims"], request["owner"]: wanted}.items() if name}
    theirs = [name for name in _names(text) if name not in noted["added"]]
    added = sorted(set(claims.values()) - set(theirs))
    ledger.put(_KEY, {"claims": claims, "added": added} if claims else None)
    if added:
        ledger.edit(PATH, with_names(text, theirs + added))
    elif noted["added"]:
        ledger.restore(PATH, with_names(text, theirs), _same)
    if not claims:
        ledger.remove_block(AT_BOOT, _OWNER)
    elif system.has_systemd():
        ledger.put_block(AT_BOOT, _OWNER, _ENTRY)


def apply(request: Json) -> None:
    _claim(request, variable(request["resource"]))


def remove(request: Json) -> None:
    _claim(request, None)
