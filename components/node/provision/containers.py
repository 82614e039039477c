"""A run's container on one host. The launcher works inside it, on records that the host sees too."""

from __future__ import annotations

import csv
import io
import json
import os
import pwd
import resource
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .. import nvidia_smi, system
from ..launch import mounts
from ..launch import verbs as launcher
from ..launch.workers import gpus, nccl
from ..protocol import Json, LaunchRequest
from ..system import HostError
from . import docker, images, installation, keeper, nvidia, runs, wire
from .units import Unit

_FINDS_PYTHON = "import sys; sys.version_info < (3, 8) and sys.exit('It is older than 3.8.'); print(sys.executable)"
_RUN_BRIEFLY = ("run", "--rm", "--network=none", "--env=NVIDIA_VISIBLE_DEVICES=void")
_RDMA = Path("/dev/infiniband")
_CAP_SYS_RESOURCE = 1 << 24
_HOME = "/tmp"
_NETWORK = ("NCCL_SOCKET_", "NCCL_IB_")
_READS_PASSWD = "import os; os.path.exists('/etc/passwd') and print(open('/etc/passwd').read())"


def _name(message: Json) -> str:
    return f"trainup-{message['job']}-{message[runs.LAUNCH_ID]}"


def _as_the_user() -> list[str]:
    groups = [f"--group-add={group}" for group in sorted(os.getgroups())]
    home = [f"--env={name}={value}" for name, value in user_variables().items()]
    return [f"--user={os.getuid()}:{os.getgid()}", *groups, *home]


def prepare(message: Json) -> Json:
    client = images.Client(message)
    name = message["image"]
    image = (
        images.loaded(client, name)
        if message.get("loaded")
        else images.pull(client, name, message["secrets"]["logins"])
    )
    if image is None:
        raise HostError(f"{name} was removed just after it was loaded.", "Try again.")
    for python in ("python3", "python"):
        options = [*_RUN_BRIEFLY, f"--entrypoint={python}", *_as_the_user()]
        tried = client.attempt(*options, image["id"], "-c", _FINDS_PYTHON)
        if tried.ok:
            return {"python": tried.output.strip(), "image": image}
    raise HostError(
        f"Python does not run in {message['image']}: {tried.last_words}",
        "Use an image with Python 3.8 or newer on its PATH, in a folder that every user can read.",
    )


def _bind(source: str, target: str, read_only: bool = False) -> str:
    fields = io.StringIO()
    csv.writer(fields).writerow(["type=bind", f"source={source}", f"target={target}", *(["readonly"] * read_only)])
    return f"--mount={fields.getvalue().rstrip()}"


def memlock() -> int:
    """Unlimited, but on a host that is itself a container and may not raise its limits."""
    status = dict(line.partition(":")[::2] for line in Path("/proc/self/status").read_text().splitlines())
    return -1 if int(status["CapBnd"], 16) & _CAP_SYS_RESOURCE else resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]


def options(container: Json, uuids: list[str]) -> list[str]:
    shm = os.statvfs("/dev/shm")
    words = ["--network=host", "--uts=host", f"--shm-size={container['shm'] or shm.f_blocks * shm.f_frsize}"]
    words += [f"--ulimit=memlock={memlock()}", *_as_the_user()]
    words += [f"--{limit}={container[limit]}" for limit in ("cpus", "memory") if container[limit]]
    words += [_bind(each["path"], each["mount"], each["readOnly"]) for each in container["mounts"]]
    words.append(f'--gpus="device={",".join(uuids)}"' if uuids else "--env=NVIDIA_VISIBLE_DEVICES=void")
    rdma = [str(device) for device in sorted(_RDMA.glob("*")) if device.is_char_device()]
    return words + [f"--device={device}" for device in [*nvidia.device_files(uuids), *rdma]]


def start(message: Json, request: LaunchRequest, folder: Path, code: Path | None, unit: Unit | None) -> None:
    """`folder` has this program, unpacked."""
    client, name, python, program = images.Client(message), _name(message), request.python, ["-I", str(folder)]

    def launch(container: str, surveyed: LaunchRequest) -> None:
        """Secrets reach it on standard input alone."""
        stdin = runs.launch_message(surveyed, code)
        words = ["exec", "--interactive", container, python, *program, "starting.launch"]
        wire.result_of(client.attempt(*words, stdin=stdin))

    if message["gpuVariable"]:  # The swarm has started the container.
        launch(_container(client, message), replace(_surveyed(request), gpu_variable=message["gpuVariable"]))
        return
    container = message["container"]
    which = keeper.message(request)
    if container.get("account"):
        container = {**container, "mounts": container["mounts"] + account_mounts(message, container["image"], python)}
    # It is on the host's network, for which the host's nccl.conf was written.
    of_host = nccl.settings(os.environ).items()
    request = replace(
        request, env={**{key: value for key, value in of_host if key.startswith(_NETWORK)}, **request.env}
    )
    shared = [request.root, *([str(gpus.lock_folder())] if request.gpu_choices and request.gpus != 0 else [])]
    run = [
        "run",
        "--detach",
        "--init",
        *["--rm"] * (not unit),
        f"--name={name}",
        f"--label=trainup.stack={message['stack']}",
    ]
    run += [f"--stop-timeout={int(request.stop_grace) + 15}", *(_bind(folder, folder) for folder in shared)]
    first = [f"--entrypoint={python}", "--no-healthcheck", container["image"], *program, "keeper.keep_open", which]
    # Two starts at once must not choose the same GPUs, so the turn lasts until the launcher has claimed them.
    with system.locked(shared[-1]):
        chosen = _choose(_surveyed(request))
        remove(message)
        try:
            created = client.attempt(*run, *options(container, list(chosen.gpu_choices or ())), *first)
            if not created.ok:
                raise HostError(f"Docker cannot start the container: {created.last_words}")
            launch(name, chosen)
        except HostError:
            remove(message)
            raise
    if unit:
        wanted = {**json.loads(which), "mounts": mounts.survey(each["path"] for each in container["mounts"])}
        check = [sys.executable, *program, "keeper.check_host", json.dumps(wanted)]
        unit.start(message, unit.text(request, check, {"client": docker.CLIENT, "name": name}))


def _surveyed(request: LaunchRequest) -> LaunchRequest:
    if request.gpus == 0 or not request.gpu_choices:
        return replace(request, gpu_choices=[], busy_gpus={})
    found = gpus.surveyed(request, nvidia_smi.gpus())
    if not found.gpu_choices and request.env[nvidia_smi.VISIBLE][:1] not in ("", "-"):
        return replace(found, gpus=request.gpus or 1)  # so that the launcher says that the named ones are not there
    return found


def _choose(request: LaunchRequest) -> LaunchRequest:
    """If too few are free it gets all, so that the launcher records the failure and names who holds them."""
    idle = gpus.idle(request)
    chosen = gpus.free(idle)[: request.gpus] if request.gpus else idle
    return replace(request, gpu_choices=chosen) if len(chosen) >= (request.gpus or 1) else request


def remove(message: Json) -> None:
    """A container goes by itself after its run, so a user who has lost sudo since can do without this."""
    if os.path.exists(docker.SOCKET):
        with suppress(HostError):
            client, name = images.Client(message), _name(message)
            client.attempt("rm", "--force", name)
            system.wait_until(lambda: not client.attempt("container", "inspect", name).ok, 60)


def user_variables() -> dict[str, str]:
    """The image has no account for the login user. For most programs, these do instead."""
    return {"USER": pwd.getpwuid(os.getuid()).pw_name, "HOME": _HOME} if os.getuid() else {}


def account_mounts(message: Json, image: str, python: str) -> list[Json]:
    """ssh and sshd insist on an account, so the image's /etc/passwd is covered with a copy that has one."""
    if not os.getuid():
        return []
    words = [*_RUN_BRIEFLY, f"--entrypoint={python}", image, "-c", _READS_PASSWD]
    lines = images.Client(message).attempt(*words).output.splitlines()
    own = [user_variables()["USER"], "x", str(os.getuid()), str(os.getgid()), "", _HOME, "/bin/sh"]
    others = [fields for fields in (line.split(":") for line in lines) if len(fields) == len(own)]
    kept = [fields for fields in others if fields[0] != own[0] and fields[2] != own[2]]
    text = "".join(f"{':'.join(fields)}\n" for fields in [*kept, own])
    file = installation.programs(message) / f"passwd-{system.fingerprint(text)[:16]}"
    system.make_folders(file.parent, 0o700)
    if not file.exists():
        system.write_text(file, text)
    return [{"path": str(file), "mount": "/etc/passwd", "readOnly": True}]


def _container(client: images.Client, message: Json) -> str:
    found = client.attempt("ps", "--quiet", f"--filter=name=^/?trainup-.*-{message[runs.LAUNCH_ID]}").output.split()
    if not found:
        remedy = f"Run `trainup stop {message['job']}`, and then `pulumi up`."
        raise HostError(f"The container of the job {message['job']} is gone.", remedy)
    return found[0]


def shell_command(message: Json) -> Json:
    """What a user runs on this host to be where the job's node is. Their own command may follow."""
    inside = launcher.shell_command(message["folder"], message["job"])
    if not message["inContainer"]:
        return {"words": inside}
    sudo = [] if os.access(docker.SOCKET, os.W_OK) else ["sudo"]
    enter = ["exec", "--interactive", *["--tty"] * message["tty"], _container(images.Client(message), message)]
    return {"words": [*sudo, *docker.CLIENT, *enter, *inside]}
