"""How this program is started and how it answers. Both ends of the connection import this."""

from __future__ import annotations

import json

from ..protocol import Json
from ..system import HostError, Result

# Runs the program that arrives, as a zip in base64, on the first line of standard input. Its file
# has no name, so nothing stays on the host. No quote or backslash here may upset a login shell.
CARRIED = (
    "python3",
    "-I",
    "-c",
    "import base64,runpy,sys,tempfile;f=tempfile.TemporaryFile();"
    "f.write(base64.b64decode(sys.stdin.buffer.readline()));f.flush();"
    'runpy.run_path("/proc/self/fd/%d"%f.fileno(),run_name="__main__")',
)
# Runs the program at the path that follows, unless it is gone: a deletion that was cut short is made again.
IF_INSTALLED = (
    "python3",
    "-I",
    "-c",
    'import os,runpy,sys;p=sys.argv.pop(1);os.path.exists(p) and runpy.run_path(p,run_name="__main__")',
)
# Login scripts may print anything, so a reply is marked.
_MARK = "trainup-reply "


def encode(reply: Json) -> str:
    return _MARK + json.dumps(reply, sort_keys=True)


def find_reply(output: str) -> Json | None:
    for line in output.split("\n"):
        _, mark, text = line.partition(_MARK)
        if mark:
            reply: Json = json.loads(text)
            return reply
    return None


def unwrap(reply: Json) -> Json:
    if "error" in reply:
        raise HostError(reply["error"], reply["remedy"])
    result: Json = reply["result"]
    return result


def result_of(call: Result) -> Json:
    """The answer of another copy of this program, started as root or in a container."""
    reply = find_reply(call.output)
    if reply is None:
        raise HostError(f"trainup's program broke off:\n{call.last_words}")
    return unwrap(reply)
