"""What the launcher needs done inside a job's own Python. This file runs alone, as that Python's sitecustomize."""

from __future__ import annotations

import importlib.util
import json
import os
import socket
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any, Callable

WANTED = "TRAINUP_HOOKS"
UNCAUGHT = "[trainup] That exception was not caught."


def mark_uncaught() -> None:
    """A rank that raises may never exit: on its way out it waits for a thread, or for peers that wait for it.

    The mark is written when Python begins to wait. sys.excepthook would not do, as scripts replace it and call it.
    """
    import threading

    rank, wait_for_threads = os.getpid(), threading._shutdown  # type: ignore[attr-defined]

    def mark_and_wait() -> None:
        traceback = getattr(sys, "last_traceback", None)
        if os.getpid() == rank and traceback and traceback.tb_frame.f_back is None:
            with suppress(OSError):
                os.write(2, f"{UNCAUGHT}\n".encode())
        wait_for_threads()

    threading._shutdown = mark_and_wait  # type: ignore[attr-defined]


def bind_stores(distributed: Any, address: str) -> None:
    """torch's rendezvous store listens on every interface, unless it is given a socket."""
    create = getattr(distributed, "TCPStore", object).__init__
    if "master_listen_fd" not in (create.__doc__ or ""):
        return
    ours = {address, f"[{address}]", *(["localhost"] if address == "127.0.0.1" else [])}
    family = socket.AF_INET6 if ":" in address else socket.AF_INET

    def create_bound(store: Any, *args: Any, **options: Any) -> None:
        given = {**dict(zip(("host_name", "port", "world_size", "is_master"), args)), **options}
        listener = None
        if given.get("is_master") and given["host_name"] in ours and given.get("master_listen_fd") is None:
            with suppress(OSError):  # another store of this process may have the port, and torch then shares that one
                listener = socket.create_server((address, given["port"]), family=family, backlog=4096)
        if listener is None:
            create(store, *args, **options)
            return
        later = ("timeout", "wait_for_workers", "multi_tenant", "master_listen_fd", "use_libuv")
        given.update(zip(later, args[4:]), port=listener.getsockname()[1], master_listen_fd=listener.detach())
        try:
            create(store, **given)
        except RuntimeError as error:
            if "USE_LIBUV" not in str(error):
                raise
            create(store, **{**given, "use_libuv": False})  # in some releases only the older server takes a socket

    distributed.TCPStore.__init__ = create_bound


def require_one_group(launcher: Any, nodes: int) -> None:
    """Every launcher that is built on torchrun comes through here, however deep in a script it was started."""
    launch = launcher.launch_agent

    def launch_checked(config: Any, *args: Any, **options: Any) -> Any:
        if config.max_nodes < nodes:
            sys.exit(f"This launcher would form a group of its own, of {config.max_nodes} of the {nodes} nodes.")
        return launch(config, *args, **options)

    launcher.launch_agent = launch_checked


class AfterImport:
    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action = name, action
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> Any:
        if name != self._name:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    self._action(module)

            spec.loader.exec_module = execute_and_act
        return spec


def step_aside() -> None:
    """Neither the script nor its children see this folder, and Python's own sitecustomize still runs."""
    folder = os.path.dirname(__file__)
    rest = [each for each in os.environ.pop("PYTHONPATH").split(os.pathsep) if each != folder]
    if rest:
        os.environ["PYTHONPATH"] = os.pathsep.join(rest)
    sys.path.remove(folder)
    ours = sys.modules.pop("sitecustomize")
    with suppress(ImportError):
        __import__("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    step_aside()
    wanted = json.loads(os.environ.pop(WANTED, "{}"))
    if wanted.get("mark"):
        mark_uncaught()
    if wanted.get("address"):
        AfterImport("torch.distributed", lambda module: bind_stores(module, wanted["address"]))
    if wanted.get("nodes"):
        AfterImport("torch.distributed.launcher.api", lambda module: require_one_group(module, wanted["nodes"]))
