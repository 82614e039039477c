"""The program's entry: a verb as its argument, JSON on standard input or as a second argument,
one line of reply.

A verb names a function of this package, such as `runs.logs`. It takes the message, and returns the reply or None.
"""

from __future__ import annotations

import json
import sys
from importlib import import_module
from typing import Any, Iterator

from ..errors import LaunchError
from ..protocol import Json
from ..system import FORMAT, HostError
from . import installation, wire

# Stacks store these verbs and their messages for a later `destroy`, so they must keep working.
_STORED = {
    "install": "installation.install",
    "confirm": "installation.confirm",
    "uninstall": "closing.uninstall",
    "apply": "parts.apply",
    "remove": "parts.remove",
    "start-run": "starting.start",
    "close-run": "closing.close",
    "own-sweep": "closing.own_sweep",
    "close-sweep": "closing.close_sweep",
    "own-services": "swarm_services.own",
    "remove-services": "swarm_services.remove",
    "remove-labelled-services": "swarm_services.remove_labelled",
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
    """Its module is loaded only now, when there may be bytecode for it."""
    module, _, name = _STORED.get(verb, verb).partition(".")
    return getattr(import_module(f".{module}", __package__), name)


def _answer(verb: str, message: Json) -> Json:
    try:
        if message.get("format", FORMAT) > FORMAT or "." not in _STORED.get(verb, verb):
            raise HostError("trainup's program on this host is too old.", "Run `pulumi up`.")
        if "workDir" in message:
            message["folder"] = str(installation.folder(message))
            if verb != "uninstall":  # On NFS, an open file would keep its folder from being deleted.
                installation.use_bytecode(message["folder"])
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
