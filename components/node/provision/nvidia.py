"""GPUs, and the toolkit that lets containers use them. The driver is never touched."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from .. import nvidia_smi, system
from ..errors import LaunchError
from ..protocol import Json
from ..system import HostError
from . import packages

RUNTIME = {"runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}
TOOLKIT = "nvidia-container-toolkit"


def gpus() -> list[str]:
    """Their UUIDs, for setting Docker up. `up` has dealt with a driver that does not answer before it gets here."""
    try:
        return [gpu.uuid for gpu in nvidia_smi.gpus()]
    except LaunchError:
        return []


def toolkit_missing() -> bool:
    return not system.which("nvidia-container-runtime-hook") and bool(gpus())


def signing_key(repository: str) -> bytes:
    import urllib.request  # Slow to import, and every look at a host loads this module.

    with urllib.request.urlopen(f"{repository.rstrip('/')}/gpgkey", timeout=30) as response:
        return bytes(response.read(1 << 20))


def install_toolkit(request: Json) -> None:
    """From NVIDIA's repository, which is trusted for this one installation only."""
    import http.client

    if packages.are_bundled(request):
        packages.install(request, [TOOLKIT])
        return
    repository = request["nvidiaRepository"].rstrip("/")
    with tempfile.TemporaryDirectory(prefix="trainup-nvidia-") as scratch:
        os.chmod(scratch, 0o755)
        key = Path(scratch, "key.asc")
        try:
            system.write_bytes(key, signing_key(repository))
        except (OSError, http.client.HTTPException) as error:
            try:
                packages.install(request, [TOOLKIT])  # the host's own sources may have it
            except HostError as second:
                remedy = "Name a mirror of NVIDIA's repository under packages.nvidia, or install it by hand."
                raise HostError(f"{repository} does not answer ({error}), and {second.message}", remedy) from None
        else:
            source = f"deb [signed-by={key}] {repository}/stable/deb/$(ARCH) /"
            packages.install(request, [TOOLKIT], extra_sources=[source])


def device_files(uuids: list[str]) -> list[str]:
    """A container that is given these by name keeps its GPUs when systemd reloads."""
    names = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"] if uuids else []
    for information in sorted(Path("/proc/driver/nvidia/gpus").glob("*/information")):
        pairs = (line.partition(":") for line in information.read_text().splitlines())
        fields = {key: value.strip() for key, _, value in pairs}
        if fields.get("GPU UUID") in uuids:
            names.append(f"nvidia{fields.get('Device Minor')}")
    return [f"/dev/{name}" for name in names if os.path.exists(f"/dev/{name}")]
