"""One node's torchrun. This file runs alone, in the job's Python.

torchrun does the rendezvous and starts the workers. What follows a worker's end is the launcher's business, so torchrun
is never told of one. It would cut its other workers' time to checkpoint short, and take down the store that peers use.
"""

from __future__ import annotations

import array
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

TORCHRUN = "torch.distributed.run"
_TRIES, _PAUSE = 1000, 0.01


class Launcher:
    """The connection to this node's launcher, without which no worker may live on."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._turn = threading.Lock()
        self.workers: list[subprocess.Popen[bytes]] = []
        self.instruction = json.loads(self._socket.makefile("rb").readline())
        self.tell(agent=os.getpid())
        threading.Thread(target=self._beat, daemon=True).start()

    def tell(self, **event: int) -> None:
        try:
            with self._turn:
                self._socket.sendall(json.dumps(event).encode() + b"\n")
        except OSError:
            for worker in self.workers:
                if worker.returncode is None:
                    with suppress(OSError):
                        os.killpg(worker.pid, signal.SIGKILL)
            os._exit(1)

    def _beat(self) -> None:
        while True:
            time.sleep(0.5)
            self.tell()


def watch_workers(launcher: Launcher, outputs: list[int]) -> None:
    """Every version of torchrun starts its workers with Popen, which makes that the one stable place to see them."""
    start, poll = subprocess.Popen.__init__, subprocess.Popen.poll

    def start_watched(self: subprocess.Popen[bytes], *args: Any, **options: Any) -> None:
        variables = options.get("env") or {}
        if "LOCAL_RANK" not in variables:
            start(self, *args, **options)
            return
        index = len(launcher.workers)
        variables.update(launcher.instruction["workerEnv"])
        options.update(stdout=outputs[index], stderr=outputs[index], start_new_session=True)
        start(self, *args, **options)
        launcher.workers.append(self)
        launcher.tell(worker=index, pid=self.pid, rank=int(variables["RANK"]))
        threading.Thread(target=lambda: launcher.tell(worker=index, code=self.wait()), daemon=True).start()

    subprocess.Popen.__init__ = start_watched  # type: ignore[method-assign, assignment]
    subprocess.Popen.poll = lambda self: None if self in launcher.workers else poll(self)  # type: ignore[method-assign]


def import_torchrun() -> Any:
    gc.disable()  # it would find nothing, in a fifth of the import's time
    torchrun = importlib.import_module(TORCHRUN)
    gc.freeze()
    gc.enable()
    return torchrun


def await_store(address: str, port: int) -> None:
    """When torch comes a moment too early, it sleeps for half a second or more."""
    for _ in range(_TRIES):
        try:
            socket.create_connection((address, port), timeout=1).close()
        except ConnectionRefusedError:
            time.sleep(_PAUSE)
            continue
        except OSError:
            pass  # torch will say what is wrong
        return


def run_torchrun(instruction: dict[str, Any], held_port: int) -> None:
    torchrun = import_torchrun()
    if not instruction["hasStore"]:
        await_store(*instruction["store"])
    else:
        hooks: dict[str, Any] = {"__name__": "hooks"}
        with open(instruction["hooks"], "rb") as source:
            exec(source.read(), hooks)
        hooks["bind_stores"](sys.modules["torch.distributed"], instruction["store"][0])
    # The script's words bypass the parser, which would take some for abbreviations of its own options.
    options = torchrun.parse_args([*instruction["options"], "script"])
    # torchrun treats them as templates, in which $$ stands for $.
    options.training_script, *options.training_script_args = (word.replace("$", "$$") for word in instruction["words"])
    options.use_env = not instruction["passLocalRank"]
    if instruction["hasStore"]:
        os.close(held_port)
    torchrun.run(options)


def be_agent(control: int, output: int, *more: int) -> None:
    """`more` are the workers' outputs, the GPUs' locks and, on node 0, the socket that holds the rendezvous port."""
    try:
        os.dup2(output, 1)
        os.dup2(output, 2)
        launcher = Launcher(control)
        os.environ.update(launcher.instruction["env"])
        workers = launcher.instruction["workers"]
        watch_workers(launcher, list(more[:workers]))
        run_torchrun(launcher.instruction, more[-1])
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(1)


def send(connection: socket.socket, data: bytes, descriptors: list[int]) -> None:
    """If nobody is there, the sender finds out by the lack of an answer."""
    with suppress(OSError):
        connection.sendmsg([data], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))])


def receive(connection: socket.socket) -> tuple[bytes, list[int]]:
    descriptors = array.array("i")
    data, attached, _, _ = connection.recvmsg(4096, socket.CMSG_SPACE(253 * descriptors.itemsize))
    descriptors.frombytes(attached[0][2] if attached else b"")
    return data, list(descriptors)


def fork_agents(requests: socket.socket) -> None:
    """If an agent ends before it has spoken, its launcher starts one that is no fork."""
    import_torchrun()
    os.chdir("/")  # a share may be mounted anew between two attempts
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        cwd, descriptors = receive(requests)
        if not cwd or not os.path.exists(sys.executable):  # its project may have been moved
            os._exit(0)
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            os.chdir(cwd)
            be_agent(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(os.path.realpath(__file__))]
    if sys.argv[1] == "fork":
        fork_agents(socket.socket(fileno=int(sys.argv[2])))
    else:
        be_agent(*map(int, sys.argv[2:]))
