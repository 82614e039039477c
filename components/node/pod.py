"""A pod's main process: it runs one node under the launcher."""

from __future__ import annotations

import json
import os
import signal
import tarfile
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from . import store, system
from .errors import LaunchError
from .launch import report, supervisor, validation
from .launch.notices import Webhook
from .launch.remote import exec_server
from .launch.workers import environment
from .pod_files import CODE_FILE, DELIVERY, GIVE_UP, NEEDS_FILE, OTHER_SECRETS, SCRATCH, SECRETS, TOKEN_FILE, publish
from .protocol import HOPELESS, Event, LaunchRequest, Need, from_json, to_json
from .store import Execution

STOPPED = 143
# Trainer's MPI plugin sets these for its own hostfile. Open MPI would refuse the hosts that the launcher names.
_TRAINERS_HOSTS = ("default_hostfile", "keep_fqdn_hostnames", "set_default_slots")
_SYSTEM = "bin boot dev etc home lib lib32 lib64 libx32 media mnt opt proc root run sbin srv sys tmp trainup usr var"
_MOST_ENTRIES = 5000
_MOST_BYTES = 64 << 20
_WIDEST = 500


def main() -> int:
    delivery = json.loads(Path(DELIVERY, "request.json").read_text())
    request, logs = from_json(LaunchRequest, delivery["request"]), Path(delivery["home"], "logs")
    if met := system.read_text(Path(DELIVERY, NEEDS_FILE)):
        request = replace(request, needs=[from_json(Need, each) for each in json.loads(met)])
    rank = int(os.environ["PET_NODE_RANK"]) + int(os.environ.get("TRAINUP_POD_FIRST_RANK") or 0)
    if "TRAINUP_POD_FIRST_RANK" in os.environ:
        for name in _TRAINERS_HOSTS:
            os.environ.pop(f"OMPI_MCA_orte_{name}", None)
    # JobSet restarts a TrainJob's pods together. In a PyTorchJob, the launchers restart the workers.
    under_jobset = "TRAINUP_POD_ATTEMPT" in os.environ
    attempt = 1 + int(os.environ.get("TRAINUP_POD_ATTEMPT") or 0)
    try:
        logs.mkdir(parents=True, exist_ok=True)
        starts = _note_start(logs / f"node-{rank}.starts")
        _give_way(logs / f"node-{rank}.starts", len(starts))
        if not under_jobset and len(starts) > request.restarts + 1:
            raise LaunchError(f"The pod of node {rank} was deleted or killed, and the job has no restart left.")
        here = _in_this_pod(request, rank, attempt, under_jobset)
        deadline = None if request.timeout is None else starts[0] + request.timeout
        if deadline and len(starts) > 1:
            here = replace(here, timeout=max(deadline - time.time(), 0.1))
        if request.checks == "refuse" and (attempt > 1 or len(starts) > 1):
            here = replace(here, checks="warn")
        execution = _launchers_folder(logs)
        own, into_image = request.links, _bring_code(delivery["code"], execution.archive)
        if rank == 0:
            _keep_origin(request, logs, execution.archive)
        apart = (
            name for name in into_image if not any(os.path.commonpath([name, each]) in (name, each) for each in own)
        )
        here = replace(here, links={**{name: into_image[name] for name in apart}, **own})
        # Every pod has the same image, and no restart would add to it.
        exec_server.check(validation.completed(here), f"Node {rank}")
        why = _why_restarted(logs) if rank == 0 and (attempt > 1 or len(starts) > 1) else ""
        code = supervisor.in_foreground(
            here, execution.folder, on_term="stop" if under_jobset else "leave", restarts_for=why
        )
        events = report.of(execution).events
        latest = {event.kind: event for event in events}
        kept = _restarts(logs, attempt, why) if under_jobset else [each for each in events if each.kind == "restarted"]
        kept = [*kept[-20:] * (rank == 0), *(latest[kind] for kind in ("readings", "used", "facts") if kind in latest)]
        warnings = latest.get("checked", Event("checked")).value or []
        cause = "\n".join([latest.get("failed", Event("failed")).text, *(f"Warning: {each}" for each in warnings)])
        metrics = latest.get("metrics", Event("metrics")).value
        started_at = latest.get("started", Event("started")).at
        own_attempt = latest.get("started", Event("started")).attempt
        is_hopeless = latest.get("failed", Event("failed")).value == HOPELESS
        is_hopeless |= deadline is not None and time.time() >= deadline
    except (LaunchError, OSError, EOFError, tarfile.TarError) as error:
        code, cause, own_attempt, metrics, is_hopeless = 1, _explained(error, rank), 1, None, True
        kept, started_at = [], None
        print(cause, flush=True)
        if rank == 0:
            webhook = Webhook(request.with_secrets(_secrets()), print)
            webhook.tell("failed", cause, attempt)
            webhook.finish()
    state = {0: "succeeded", STOPPED: "stopped"}.get(code, "failed")
    outcome = {
        "rank": rank,
        "state": state,
        "attempt": attempt if under_jobset else max(own_attempt, 1),
        "final": is_hopeless or not under_jobset or attempt > request.restarts,
        "cause": cause if state == "failed" else "",
        "metrics": metrics if rank == 0 else None,
        "at": time.time(),
        "startedAt": started_at,
        "output": request.output,
        "events": to_json(kept),
    }
    publish(outcome, logs / f"node-{rank}.json")
    return GIVE_UP if state == "failed" and is_hopeless else code


def _keep_origin(request: LaunchRequest, logs: Path, archive: Path) -> None:
    """On the volume, where it outlives the cluster's records."""
    if request.origin:
        with suppress(OSError):
            store.write(logs / "origin.json", to_json(request.origin))
            if request.origin.code and not (logs.parent / CODE_FILE).exists():
                system.write_bytes(logs.parent / CODE_FILE, archive.read_bytes())


def _restarts(logs: Path, attempt: int, why: str) -> list[Event]:
    """Those that JobSet has made, as far as the earlier pods' reports tell."""
    earlier: list[Event] = []
    with suppress(OSError, ValueError, KeyError):
        earlier = [from_json(Event, each) for each in json.loads((logs / "node-0.json").read_text())["events"]]
    began = float((logs / "node-0.starts").read_text().split()[-1]) if why else 0
    own = [Event("restarted", 0, began, attempt - 1, why.strip().partition("\n")[0][:300])] if why else []
    return [*(each for each in earlier if each.kind == "restarted"), *own]


def _secrets() -> dict[str, str]:
    return {path.name: os.fsdecode(path.read_bytes()) for path in Path(SECRETS).glob("[!.]*")}


def _why_restarted(logs: Path) -> str:
    """From the report of node 0's last pod, if that has left one."""
    with suppress(OSError, ValueError, IndexError):
        last = json.loads((logs / "node-0.json").read_text())
        if last["cause"] and last["at"] > float((logs / "node-0.starts").read_text().split()[-2]):
            return str(last["cause"])
    return "One of its pods was deleted, evicted or lost."


def _in_this_pod(request: LaunchRequest, rank: int, attempt: int, under_jobset: bool) -> LaunchRequest:
    secrets = _secrets()
    # A pod of an earlier attempt, still on its way out, is a stranger to this one.
    token = f"{secrets.pop(TOKEN_FILE)}.{attempt}"
    # Horovod would put them in command lines, with all its other variables.
    others = {path.name for path in Path(OTHER_SECRETS).glob("[!.]*")} - set(request.env)
    inherited = {name: value for name, value in environment.inherited().items() if name in others}
    return replace(
        request.with_secrets({**inherited, **secrets}),
        ranks=[rank],
        leader=os.environ["PET_MASTER_ADDR"] if request.nodes > 1 else request.leader,
        port=int(os.environ["PET_MASTER_PORT"]),
        token=token,
        restarts=0 if under_jobset else request.restarts,
        attempts_before=attempt - 1,
        restarts_outside=request.restarts + 1 - attempt if under_jobset else 0,
    )


def _note_start(path: Path) -> list[float]:
    """When each of this node's pods began, this one last."""
    earlier = path.read_text().split() if path.exists() else []
    starts = [*map(float, earlier), time.time()]
    path.write_text("".join(f"{each}\n" for each in starts))
    return starts


def _give_way(starts: Path, own: int) -> None:
    """A pod may run on where its machine is taken for lost. Once it has a successor, it must write nothing more."""

    def watch() -> None:
        while True:
            time.sleep(1)
            with suppress(OSError):
                if len(starts.read_text().split()) > own:
                    os._exit(STOPPED)  # and with it the container

    # Signals are for the supervisor.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    threading.Thread(target=watch, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _launchers_folder(logs: Path) -> Execution:
    """The pod's own, but for the logs."""
    folder = Path(SCRATCH, f"launch-{os.urandom(4).hex()}")
    folder.mkdir()
    (folder / "logs").symlink_to(logs)
    return Execution(folder)


def _bring_code(on_volume: str | None, archive: Path) -> dict[str, str]:
    """Return the links that it needs."""
    archive.parent.mkdir()
    parts = [Path(on_volume)] if on_volume else sorted(Path(DELIVERY).glob("code.*"))
    if not parts:
        return pack_image_code(Path.cwd(), archive)
    archive.write_bytes(b"".join(part.read_bytes() for part in parts))
    return {}


def pack_image_code(folder: Path, archive: Path, image: Path = Path("/")) -> dict[str, str]:
    """A job that ships no code may have it in its image. It is copied to the working folder, where writing lasts.

    Return links for what is not: a volume, an environment, a large file, a folder of very many.
    """
    links, entries, room = {}, 0, _MOST_BYTES
    waiting = deque(each for each in _entries(folder) if folder != image or each.name not in _SYSTEM.split())
    with tarfile.open(archive, "w", dereference=True) as packed:
        while waiting:
            path = waiting.popleft()
            name, about, entries = str(path.relative_to(folder)), path.stat(), entries + 1
            is_plain = not path.is_symlink() and os.access(path, os.R_OK) and not _is_mounted(path, image)
            inside = _entries(path) if is_plain and path.is_dir() else []
            is_environment = any(each.name in ("pyvenv.cfg", "conda-meta") for each in inside)
            fits = len(inside) <= min(_WIDEST, _MOST_ENTRIES - entries - len(waiting)) or not inside
            if is_plain and path.is_dir() and fits and not is_environment:
                packed.add(path, name, recursive=False)
                waiting += inside
            elif is_plain and path.is_file() and about.st_size <= room // 4:
                packed.add(path, name)
                room -= about.st_size
            else:
                links[name] = str(path)
    return links


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(each for each in islice(folder.iterdir(), _MOST_ENTRIES) if os.path.exists(each))
    return []


def _is_mounted(path: Path, image: Path) -> bool:
    """By its folder, since an overlay may give a file the device of its layer."""
    return (path if path.is_dir() else path.parent).stat().st_dev != image.stat().st_dev


def _explained(error: Exception, rank: int) -> str:
    if isinstance(error, PermissionError):
        return (
            f"Node {rank} runs as user {os.getuid()}, who may not write {error.filename}.\n"
            "  Let that user write to the volume, or set a securityContext in the job's kubernetes.podPatch."
        )
    return str(error) if isinstance(error, LaunchError) else f"Node {rank} could not begin: {error}"
