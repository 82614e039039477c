"""Runs a login, or a rank that another launcher starts, as part of a running node. This file runs alone.

It asks the node for the job's environment, which has secrets and so is in no file.
"""

from __future__ import annotations

import array
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from typing import Any

# As DeepSpeed, Horovod, Open MPI and MPICH call them.
_RANK = ("RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_LOCAL_RANK = ("LOCAL_RANK", "HOROVOD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")


def ask(node: socket.socket, **question: int) -> tuple[dict[str, Any], list[int]]:
    node.connect(os.path.join(os.path.dirname(os.path.abspath(__file__)), "socket"))
    tell(node, **question)
    descriptors = array.array("i")
    _, attached, _, _ = node.recvmsg(1, socket.CMSG_SPACE(descriptors.itemsize))
    descriptors.frombytes(attached[0][2] if attached else b"")
    with node.makefile("rb") as lines:
        return json.loads(lines.readline()), list(descriptors)


def tell(node: socket.socket, **event: int) -> None:
    node.sendall(json.dumps(event).encode() + b"\n")


def log_in(words: list[str]) -> None:
    with socket.socket(socket.AF_UNIX) as node:
        answer, _ = ask(node)
    own = {name: value for name, value in os.environ.items() if name == "TERM" or name.startswith("SSH_")}
    shell, command = shutil.which("bash") or "/bin/sh", own.pop("SSH_ORIGINAL_COMMAND", None)
    words = words or [shell, *(["-c", command] if command else [])]
    os.chdir(answer["cwd"])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, {**answer["env"], **own})
    except OSError as error:
        print(f"{words[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def be_rank() -> None:
    rank, local = (next(os.environ[name] for name in names if name in os.environ) for names in (_RANK, _LOCAL_RANK))
    node = socket.socket(socket.AF_UNIX)
    answer, [output] = ask(node, rank=int(rank), worker=int(local))
    try:
        # MPICH reaches its ranks through a descriptor that they inherit.
        worker = subprocess.Popen(
            answer["words"],
            cwd=answer["cwd"],
            env={**os.environ, **answer["env"]},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            close_fds=False,
            start_new_session=True,
        )
    except OSError as error:
        os.write(output, f"{error}\n".encode())
        tell(node, pid=os.getpid())
        tell(node, code=127)
    else:
        tell(node, pid=worker.pid)
        tell(node, code=worker.wait())
    # Like torchrun, the other launchers never learn of a rank's end: they would kill the rest at once.
    node.recv(1)


if __name__ == "__main__":
    if sys.argv[1] == "rank":
        be_rank()
    else:
        log_in(sys.argv[2:])
