"""The program's entry: a verb as its argument, JSON on standard input or as a second argument,
one line of reply.

Stacks store these verbs and their messages for a later `destroy`, so they can only be added to.
"""

from __future__ import annotations

import json
import sys
from importlib import import_module
from typing import Any, Iterator

from ..errors import LaunchError
from . import installation, wire
from .system import FORMAT, HostError, Json

# Modules are loaded only when they are needed: a zip keeps no bytecode, so each start compiles all that it imports.
_VERBS = {
    "look": ("facts", "look"),
    "source": ("facts", "source"),
    "review": ("parts", "review"),
    "install": ("installation", "install"),
    "confirm": ("installation", "confirm"),
    "uninstall": ("closing", "uninstall"),
    "apply": ("parts", "apply"),
    "remove": ("parts", "remove"),
    "perform": ("parts", "perform"),
    "look-at-files": ("files", "look"),
    "receive-files": ("files", "receive"),
    "examine": ("examination", "examine"),
    "clock": ("examination", "clock"),
    "listen": ("links", "listen"),
    "stop-listening": ("links", "stop_listening"),
    "dial": ("links", "dial"),
    "runs": ("runs", "listing"),
    "run-logs": ("runs", "logs"),
    "stop-run": ("runs", "stop"),
    "free-gpus": ("staging", "free_gpus"),
    "prepare-run": ("staging", "prepare"),
    "reserve-run": ("staging", "reserve"),
    "link-run": ("staging", "link"),
    "stage-run": ("staging", "stage"),
    "start-run": ("starting", "start"),
    "launch": ("starting", "launch"),
    "close-run": ("closing", "close"),
    "keep-container": ("containers", "keep_open"),
    "shell-command": ("containers", "shell_command"),
    "find-image": ("images", "find"),
    "load-image": ("images", "load"),
    "bundle-needs": ("parts", "to_install"),
    "bundle-packages": ("packages", "receive"),
    "bundle-environment": ("environments", "from_bundle"),
    "may-listen": ("swarm_ports", "may_listen"),
    "probe-swarm-ports": ("swarm_ports", "probe"),
    "look-at-swarm": ("swarm_services", "look"),
    "swarm-token": ("swarm_services", "token"),
    "leave-note": ("swarm_services", "leave_note"),
    "prepare-service": ("swarm_services", "prepare"),
    "gpu-holders": ("swarm_services", "gpu_holders"),
    "deploy-services": ("swarm_services", "deploy"),
    "own-services": ("swarm_services", "own"),
    "remove-services": ("swarm_services", "remove"),
}
_SECRET_KEYS = ("secrets", "sudoPassword")


def _secrets(value: Any, inside: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _secrets(each, inside or key in _SECRET_KEYS)
    elif isinstance(value, list):
        for each in value:
            yield from _secrets(each, inside)
    elif inside and isinstance(value, str) and value:
        yield value


def _function(verb: str) -> Any:
    module, name = _VERBS[verb]
    return getattr(import_module(f".{module}", __package__), name)


def _answer(verb: str, message: Json) -> Json:
    try:
        if message.get("format", FORMAT) > FORMAT or verb not in _VERBS:
            raise HostError("trainup's program on this host is too old.", "Run `pulumi up`.")
        if "workDir" in message:
            message["folder"] = str(installation.folder(message))
        return {"result": _function(verb)(message) or {}}
    except LaunchError as error:
        text, remedy = error.message, error.remedy
    except OSError as error:
        text, remedy = str(error), ""
    # Pulumi prints all that a failed command said, so what another program echoed is masked.
    for secret in sorted(_secrets(message), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return {"error": text, "remedy": remedy}


def _serve() -> None:
    print(wire.encode({"result": {}}), flush=True)
    for line in iter(sys.stdin.buffer.readline, b""):
        message = json.loads(line)
        reply = _answer(message.pop("verb"), message)
        print(wire.encode(reply), flush=True)
        if "error" in reply:
            return


def main() -> None:
    verb = sys.argv[1]
    if verb == "serve":
        _serve()
        return
    message = json.loads(sys.argv[2] if sys.argv[2:] else sys.stdin.buffer.readline())
    reply = _answer(verb, message)
    if "error" in reply and "host" in message:
        report = f"target.hosts.{message['host']}: {reply['error']}\n  {reply['remedy']}".rstrip()
        sys.stderr.buffer.write(f"\n{report}\n".encode(errors="replace"))
        sys.exit(1)
    print(wire.encode(reply))
