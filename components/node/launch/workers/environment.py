"""The variables that a job's processes get."""

from __future__ import annotations

import os

from ...protocol import LaunchRequest
from ...system import without_pulumi

TAG = "TRAINUP_TAG"

RESERVED = frozenset(
    {
        TAG,
        "TRAINUP_OUTPUT",
        "TRAINUP_HOSTFILE",
        "TRAINUP_HOOKS",
        "RANK",
        "LOCAL_RANK",
        "GROUP_RANK",
        "ROLE_RANK",
        "ROLE_NAME",
        "WORLD_SIZE",
        "LOCAL_WORLD_SIZE",
        "GROUP_WORLD_SIZE",
        "ROLE_WORLD_SIZE",
        "MASTER_ADDR",
        "MASTER_PORT",
        "TORCHELASTIC_RUN_ID",
        "TORCHELASTIC_RESTART_COUNT",
        "TORCHELASTIC_MAX_RESTARTS",
        "TORCHELASTIC_USE_AGENT_STORE",
        "PET_NNODES",
        "PET_NPROC_PER_NODE",
        "PET_NODE_RANK",
        "PET_MASTER_ADDR",
        "PET_MASTER_PORT",
        "PET_MAX_RESTARTS",
        "PET_STANDALONE",
        "PET_RDZV_BACKEND",
        "PET_RDZV_ENDPOINT",
        "PET_RDZV_ID",
    }
)


def inherited() -> dict[str, str]:
    """An operator's variables would misdirect torchrun."""
    return {
        name: value for name, value in without_pulumi().items() if not name.startswith("PET_") and name not in RESERVED
    }


def of_job(request: LaunchRequest, tag: str) -> dict[str, str]:
    variables = inherited()
    programs = os.path.dirname(request.python)
    path = variables.get("PATH", os.defpath)
    if programs and programs not in path.split(os.pathsep)[:1]:
        variables["PATH"] = programs + os.pathsep + path
    variables["PWD"] = request.cwd
    return {**variables, **request.env, **request.secret_env, "TRAINUP_OUTPUT": request.output, TAG: tag}


def for_interface(interface: str | None, others: list[str]) -> dict[str, str]:
    if interface is None:
        return {}
    # NCCL takes a name as a prefix unless it starts with "=".
    is_prefix = any(other != interface and other.startswith(interface) for other in others)
    return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": "=" * is_prefix + interface}
