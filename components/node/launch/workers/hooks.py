"""What the launcher needs done inside a job's own Python. This file runs alone, as that Python's sitecustomize."""

from __future__ import annotations

import importlib.util
import json
import os
import posix
import signal
import socket
import sys
import warnings
from contextlib import suppress
from types import ModuleType
from typing import Any, Callable

WANTED = "TRAINUP_HOOKS"
UNCAUGHT = "[trainup] That exception was not caught."
OWN_GROUP = "[trainup] This rank is in a group that has none of the other nodes."
# Neither harms a process that has no handler for it.
ASK_FOR_STACK, FORCE_STACK = signal.SIGCONT, signal.SIGURG
# As torchrun, DeepSpeed, Open MPI, MPICH and Horovod call the number of ranks on this node, and that in all.
_SIZES = {
    "LOCAL_WORLD_SIZE": "WORLD_SIZE",
    "LOCAL_SIZE": "WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "OMPI_COMM_WORLD_SIZE",
    "MPI_LOCALNRANKS": "PMI_SIZE",
    "HOROVOD_LOCAL_SIZE": "HOROVOD_SIZE",
}
_LIGHTNING = (
    "lightning.pytorch.trainer.connectors.accelerator_connector",
    "pytorch_lightning.trainer.connectors.accelerator_connector",
    "lightning.fabric.connector",
    "lightning_fabric.connector",
)
_CONNECTORS = ("_AcceleratorConnector", "AcceleratorConnector", "_Connector")
_FILE_EVENTS = frozenset(("open", "os.listdir", "os.scandir"))
# They list the folders of sys.path in search of modules and packages.
_IMPORTERS = ("importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "importlib_metadata", "pkg_resources")
_MOST_PATHS = 5000  # below one folder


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


def offer_stack(folder: str) -> None:
    """On a signal, the process adds its main thread's stack to a file that is named after it. So does each fork.

    Python answers ASK_FOR_STACK between two instructions. FORCE_STACK is answered at once, and is only for a process
    that sits in C code: faulthandler can crash one that is just entering a function.
    """
    import faulthandler

    def own_file(mode: str) -> Any:
        return open(f"{folder}/{os.getpid()}", mode)

    def note(text: str) -> None:
        with suppress(OSError), own_file("a") as file:
            file.write(f"{text}\n")

    def dump(*_: object) -> None:
        with suppress(Exception), own_file("a") as file:
            faulthandler.dump_traceback(file, all_threads=False)

    def register() -> None:
        with suppress(OSError), own_file("a") as file:
            file.truncate(0)
            faulthandler.register(FORCE_STACK, os.dup(file.fileno()), all_threads=False)

    def note_rank(c10d: Any) -> None:
        """A rank that the script has spawned itself has its number in no variable."""
        update = getattr(c10d, "_update_default_pg", None)

        def update_and_note(group: Any) -> None:
            with suppress(AttributeError):
                note(f"joined {group.rank()}")
            update(group)  # type: ignore[misc]

        if update:
            c10d._update_default_pg = update_and_note

    try:
        signal.signal(ASK_FOR_STACK, dump)
    except ValueError:  # in a subinterpreter
        return
    signal.siginterrupt(ASK_FOR_STACK, False)
    register()
    note(f"rank {os.environ.get('RANK', '')}")
    os.register_at_fork(after_in_child=register)
    AfterImport("torch.distributed.distributed_c10d", note_rank)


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


def refuse_own_group() -> None:
    os.write(2, f"{OWN_GROUP}\n".encode())
    os._exit(1)


def is_in_own_group() -> bool:
    """Whether a launcher has started this process, and all of its peers on this one node."""
    return any(here in os.environ and os.environ[here] == os.environ.get(total) for here, total in _SIZES.items())


def join_accelerate(state: Any, nodes: int) -> None:
    """Where there is no GPU, Accelerate takes each rank for a world of its own, unless it is told to use the CPU."""
    create, torch = state.PartialState.__init__, sys.modules["torch"]

    def create_joined(self: Any, cpu: bool = False, *args: Any, **options: Any) -> None:
        is_one_of_many = "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
        if is_one_of_many and not self._shared_state and "torch_xla" not in sys.modules:
            cpu = cpu or not getattr(torch, "accelerator", torch.cuda).is_available()
        create(self, cpu, *args, **options)
        if self.num_processes < nodes:
            refuse_own_group()

    state.PartialState.__init__ = create_joined


def _is_single(strategy: object) -> bool:
    return "single" in repr(strategy).lower()


def join_lightning(module: Any, nodes: int) -> None:
    """Left at one node and one device, Lightning has each rank train alone. The job's settings count instead."""
    if not (connector := next(filter(None, map(vars(module).get, _CONNECTORS)), None)):
        return
    create, sizes = connector.__init__, []

    def create_joined(self: Any, *args: Any, **options: Any) -> None:
        asked = {"num_nodes": str(options.get("num_nodes") or 1), "devices": str(options.get("devices") or "auto")}
        sizes.append(None if sys.modules["torch"].distributed.is_initialized() else asked)
        # Scripts test on one rank when they have trained on all.
        is_solo = (asked["devices"] in ("1", "[0]") and asked != sizes[0]) or _is_single(options.get("strategy"))
        is_a_rank = "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1"
        if is_a_rank and not is_solo:
            job = {"num_nodes": os.environ["GROUP_WORLD_SIZE"], "devices": os.environ["LOCAL_WORLD_SIZE"]}
            options.update({key: int(job[key]) for key in job if asked[key] in ("1", "auto")})
        elif int(asked["num_nodes"]) < nodes and not is_solo:
            refuse_own_group()
        create(self, *args, **options)
        if is_a_rank and not is_solo and _is_single(self.strategy):
            raise ValueError(f"With devices={asked['devices']}, each rank would train alone. Set procsPerNode: 1.")

    connector.__init__ = create_joined


def _has_cuda(torch: Any) -> bool:
    """Asked in a child, since a process that has started CUDA can no longer fork or choose its GPUs."""
    with suppress(OSError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of a fork beside numpy's threads
        child = os.fork()
        if not child:
            try:
                signal.alarm(60)
                os._exit(not torch.cuda.is_available())
            finally:
                os._exit(1)
        if not os.waitpid(child, 0)[1]:
            return True
    # The child also fails if another library had started CUDA. Here torch prints its reason, too.
    return bool(torch.cuda.is_available())


def require_cuda(torch: Any, gpus: int) -> None:
    """Most scripts would train on the CPU without a word."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0")[:1] in ("", "-"):
        return  # this process has been told to use none
    if not _has_cuda(torch):
        build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built for the CPU only"
        sys.stderr.write(
            f"[trainup] This node holds {gpus} GPU{'s' * (gpus > 1)}, which torch cannot use: "
            f"torch {torch.__version__} {build}. "
            "Use a torch or an image for the CUDA version that nvidia-smi shows, or for an older one. "
            "To train on the CPU, set resources.gpu: 0.\n"
        )
        sys.stderr.flush()
        os._exit(1)
    if WANTED in os.environ:  # its data loader workers need not ask again
        os.environ[WANTED] = json.dumps({**json.loads(os.environ[WANTED]), "gpus": 0})


def _is_for_an_import(caller: Any) -> bool:
    return bool(caller) and str(caller.f_globals.get("__name__")).startswith(_IMPORTERS)


class FileNotes:
    """Tells the launcher which paths in the working folder this Python opens, lists, looks for and would import."""

    def __init__(self, notes: str, tops: list[str], links: list[str]) -> None:
        """`tops` has the working folder, and any other in which this Python may find the same code."""
        self._notes, self._links = notes, tuple(f"{name}/" for name in links)
        self._tops = [os.path.join(each, "") for top in tops for each in (os.path.abspath(top), os.path.realpath(top))]
        self._starts = tuple(top[:-1] for top in self._tops)
        self._noted: set[tuple[str, str]] = set()
        self._counts: dict[str, int] = {}
        with suppress(Exception):  # torch's from its files, since the job may never import it
            self._write("python", sys.version.split()[0])
            torch = importlib.util.find_spec("torch").submodule_search_locations[0]  # type: ignore[union-attr,index]
            with open(os.path.join(torch, "version.py")) as file:
                self._write("torch", file.read().partition("__version__ =")[2].split()[0].strip("'\""))
        sys.meta_path.insert(0, self)
        self._hook()

    def _hook(self) -> None:
        note = self._note

        # Python calls this very often, so all but three events cost one lookup.
        def audit(event: str, arguments: Any) -> None:
            if event in _FILE_EVENTS:
                if event == "open":
                    note("open", None if arguments[2] & os.O_TRUNC else arguments[0])
                elif not _is_for_an_import(sys._getframe().f_back):
                    note("list", "." if arguments[0] is None else arguments[0])

        sys.addaudithook(audit)
        # No event tells of these, on which os.path.exists and its like rest.
        for name in ("stat", "lstat", "access"):
            builtin = getattr(os, name)
            setattr(os, name, noting := _Noting(builtin, note))
            for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
                able.update([noting] if builtin in able else [])

    def find_spec(self, name: str, path: Any = None, _: object = None) -> None:
        for folder in sys.path if path is None else path:
            if isinstance(folder, str):
                self._note("import", os.path.join(folder, name.rpartition(".")[2]))

    def _note(self, kind: str, path: Any) -> None:
        try:
            if (name := self._name_of(path)) is None or (kind, name) in self._noted:
                return
            tree = name.partition("/")[0] if "/" in name else ""
            self._counts[tree] = count = self._counts.get(tree, 0) + 1
            if count <= _MOST_PATHS:
                self._noted.add((kind, name))
                self._write(*((kind, name) if count < _MOST_PATHS else ("trees", tree)))
        except Exception:  # a descriptor, what the call itself will complain of, or a Python that is shutting down
            pass

    def _name_of(self, path: Any) -> str | None:
        whole = path if type(path) is str else os.fsdecode(path)
        # Importing torch alone comes here 15,000 times, so most paths must be ruled out with no further call.
        if whole[:1] == "/" and not (whole.startswith(self._starts) or "./" in whole or "//" in whole):
            return None
        if "/site-packages/" in whole or "/dist-packages/" in whole:
            return None
        whole = os.path.abspath(importlib.util.source_from_cache(whole) if whole.endswith(".pyc") else whole) + "/"
        name = next((whole[len(top) : -1] for top in self._tops if whole.startswith(top)), None)
        return None if name is None or name.startswith(self._links) or "__pycache__" in name else name

    def _write(self, kind: str, text: str) -> None:
        """Not by `open`, which a script may have replaced."""
        descriptor = posix.open(self._notes, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            posix.write(descriptor, json.dumps([kind, text]).encode() + b"\n")
        finally:
            posix.close(descriptor)


class _Noting:
    """No function, which unlike a built-in would become a method as an attribute of a class."""

    def __init__(self, builtin: Callable[..., Any], note: Callable[[str, Any], None]) -> None:
        self.__wrapped__, self._note = builtin, note
        self.__name__ = self.__qualname__ = builtin.__name__
        self.__doc__, self.__module__ = builtin.__doc__, "os"

    def __call__(self, path: Any, *args: Any, **options: Any) -> Any:
        self._note("path", path)
        return self.__wrapped__(path, *args, **options)

    def __reduce__(self) -> str:
        return self.__name__


class AfterImport:
    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action, self._is_asking = name, action, False
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> Any:
        if name != self._name or self._is_asking:
            return None
        # It stays on the path until the import, since libraries look for a module long before they import it.
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    # A new list, as another import may be going through the old one.
                    sys.meta_path = [each for each in sys.meta_path if each is not self]
                    self._action(module)

            spec.loader.exec_module = execute_and_act
        return spec


def step_aside(is_inherited: bool) -> None:
    """The script does not see this folder, and Python's own sitecustomize still runs."""
    folder = os.path.dirname(__file__)
    if not is_inherited:
        os.environ.pop(WANTED, None)
        rest = [each for each in os.environ.pop("PYTHONPATH").split(os.pathsep) if each != folder]
        os.environ.update({"PYTHONPATH": os.pathsep.join(rest)} if rest else {})
    sys.path.remove(folder)
    ours = sys.modules.pop("sitecustomize")
    with suppress(ImportError):
        __import__("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)


def install(
    mark: bool = False, address: str | None = None, nodes: int = 0, gpus: int = 0, stacks: str = "", files: Any = None
) -> None:
    """A rank is `mark`ed. In a command, the ranks may be any of the Pythons below it, and must be on `nodes` nodes."""
    step_aside(is_inherited=not mark)
    if files:
        FileNotes(*files)
    if mark:
        mark_uncaught()
    if stacks:
        offer_stack(stacks)
    if nodes and is_in_own_group():
        refuse_own_group()
    if gpus:
        AfterImport("torch", lambda module: require_cuda(module, gpus))
    if address:
        AfterImport("torch.distributed", lambda module: bind_stores(module, address))
    AfterImport("accelerate.state", lambda module: join_accelerate(module, nodes))
    for name in _LIGHTNING:
        AfterImport(name, lambda module: join_lightning(module, nodes))


if __name__ == "sitecustomize":
    install(**json.loads(os.environ.get(WANTED, "{}")))
