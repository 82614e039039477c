"""Compose and stack files."""

import re
import shlex
from typing import Any

from . import containers, credentials
from .containers import Mount, Service
from .draft import Draft, JobDraft
from .fields import Fields, MisreadError, typed

# trainup names, connects and starts the nodes by itself.
_IMPLIED = ("container_name", "hostname", "networks", "network_mode", "links", "runtime", "init", "tty")
_VARIABLE = re.compile(r"\$\$|\$\{(\w+)(?::?-([^}]*))?[^}]*\}|\$([A-Za-z_]\w*)")


def read(draft: Draft, document: dict[str, Any]) -> None:
    kept = {key: value for key, value in document.items() if not key.startswith("x-")}
    top = Fields(_interpolated(draft, kept), "compose")
    top.drop("version", "name")
    for section in ("networks", "volumes"):
        for name in (declared := top.map(section)).names():
            declared.map(name).drop("driver", "attachable", "external", "name")
    services = top.map("services")
    by_name = {name: services.map(name) for name in services.names()}
    awaited = {name: _awaited(service) for name, service in by_name.items()}
    jobs = {name: _service(draft, name, service) for name, service in by_name.items()}
    for name, job in jobs.items():
        draft.run_after(job, [jobs[other] for other in awaited[name] if other in jobs])
    draft.note_left_over(top)


def _interpolated(draft: Draft, value: Any) -> Any:
    def fill(found: re.Match[str]) -> str:
        name, default = found[1] or found[3], found[2]
        if name is None:
            return "$"
        if name != "PWD":
            outcome = "is left as it is" if default is None else "has its default"
            draft.note(f"the variable {name} is not read from any environment, and {outcome}.")
        if default is None:
            return found[0]
        return credentials.LEFT_OUT if credentials.is_credential(name, default) else default

    if isinstance(value, dict):
        return {key: _interpolated(draft, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_interpolated(draft, item) for item in value]
    return type(value)(_VARIABLE.sub(fill, value)) if isinstance(value, str) else value


def _awaited(service: Fields) -> list[str]:
    """The services that must have ended first. Those that need only have started are taken for fellow nodes."""
    needs = service.take("depends_on")
    conditions = needs.items() if isinstance(needs, dict) else ()
    return [name for name, how in conditions if "service_completed_successfully" in str(how)]


def _service(draft: Draft, name: str, fields: Fields) -> str:
    job = JobDraft(name, env=_environment(draft, fields))
    job.set("image", fields.text("image"))
    job.set("stopGrace", fields.text("stop_grace_period"))
    job.set("resources.shm", containers.docker_size(fields.text("shm_size")))
    job.set("resources.memory", containers.docker_size(fields.text("mem_limit")))
    job.set("resources.cpu", typed(fields.take("cpus")))
    fields.drop(*_IMPLIED, "stdin_open", "expose")
    if "gpus" in fields:
        containers.gpus(draft, job, written if isinstance(written := fields.take("gpus"), str) else "all")
    deploy = fields.map("deploy")
    _resources(draft, job, deploy.map("resources"))
    job.set("restarts", deploy.map("restart_policy").count("max_attempts"))
    mounts = [mount for item in fields.items("volumes") if (mount := _mount(job, item, fields.path))]
    words = [*_words(fields, "entrypoint"), *_words(fields, "command")]
    replicas = deploy.count("replicas")
    return containers.add(
        draft, Service(job, words, fields.text("working_dir"), mounts), None if replicas == 1 else replicas
    )


def _words(fields: Fields, key: str) -> list[str]:
    if not fields.has(key, str):
        return fields.texts(key)
    try:
        return shlex.split(fields.take(key).replace("\u00a0", " "))
    except ValueError:
        raise MisreadError(f"a quote in {fields.path}.{key} is never closed") from None


def _environment(draft: Draft, fields: Fields) -> dict[str, str]:
    if fields.has("environment", list):
        pairs = (item.partition("=") for item in fields.texts("environment"))
        written = {name: value if has_value else None for name, has_value, value in pairs}
    else:
        variables = fields.map("environment")
        written = {name: variables.text(name) for name in variables.names()}
    for name in (name.partition(":")[0] for name, value in written.items() if value is None):
        draft.note(f"{fields.path}.environment: a variable with no value is not carried over: {name}")
    return {name: value for name, value in written.items() if value is not None}


def _resources(draft: Draft, job: JobDraft, resources: Fields) -> None:
    reservations, limits = resources.map("reservations"), resources.map("limits")
    for amounts in (reservations, limits):
        job.set("resources.cpu", typed(amounts.take("cpus")))
        job.set("resources.memory", containers.docker_size(amounts.text("memory")))
    for device in reservations.maps("devices"):
        device.drop("driver", "capabilities")
        named = device.texts("device_ids")
        containers.gpus(draft, job, str(len(named)) if named else device.text("count") or "all")
    for generic in reservations.maps("generic_resources"):
        if "gpu" in ((discrete := generic.map("discrete_resource_spec")).text("kind") or "").lower():
            job.set("resources.gpu", discrete.count("value"))


def _mount(job: JobDraft, item: Any, path: str) -> Mount | None:
    if isinstance(item, str):
        return Mount.of(str(item))
    long = Fields(item, f"{path}.volumes")
    mount = Mount(long.text("source") or "", long.text("target") or "", typed(long.take("read_only")) is True)
    if mount.target == "/dev/shm" and (shm := long.map("tmpfs").text("size")):
        job.set("resources.shm", containers.docker_size(shm))
        return None
    return mount
