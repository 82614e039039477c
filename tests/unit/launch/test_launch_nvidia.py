"""What the launcher makes of NVIDIA's driver, images and NCCL."""

import os
import runpy
from types import SimpleNamespace

import pytest

from tests.support import CHECKOUT
from trainup.node import nvidia_smi
from trainup.node.errors import LaunchError
from trainup.node.launch.preflight import machine as checks
from trainup.node.launch.workers import environment, nccl
from trainup.node.launch.workers.gpus import Allocation
from trainup.node.protocol import LaunchRequest
from trainup.spec.machines import Host


@pytest.mark.parametrize(
    ("driver", "capability", "below"),
    [
        ("580.65.06", "9.0", None),
        ("570.86", "8.0", "2.11"),
        ("580.65", "7.0", "2.11"),
        ("535.104", "6.1", "2.8"),
        ("470.256", "8.0", "2.1"),
    ],
)
def test_torch_is_chosen_by_the_driver_and_the_oldest_gpu(plug_in, driver, capability, below):
    plug_in(f"GPU-a driver_version={driver} compute_cap=9.0", f"GPU-b driver_version={driver} compute_cap={capability}")

    assert nvidia_smi.torch_ceiling() == below


def test_no_devices_is_an_error_only_where_the_bus_has_a_card(plug_in, monkeypatch):
    plug_in()
    monkeypatch.setattr(nvidia_smi, "cards", lambda: 0)
    assert nvidia_smi.gpus() == []

    monkeypatch.setattr(nvidia_smi, "cards", lambda: 1)
    with pytest.raises(LaunchError, match="nvidia-smi fails: No devices were found"):
        nvidia_smi.gpus()


def test_make_up_asks_which_torch_fits(plug_in, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    answers = []
    for line in (*(f"GPU-a driver_version={driver}" for driver in (470.2, 550.5, 580.6)), "! 18 Version mismatch"):
        plug_in(line)
        answers.append(runpy.run_path("scripts/install.py")["fitting_torch"]())

    assert answers == [["torch<2.1", "numpy<2"], ["torch<2.11"], [], []]


@pytest.mark.parametrize("written", [[2, 0], "2, 0", ["GPU-c", "0"]])
def test_a_hosts_list_takes_the_place_of_its_variable(plug_in, monkeypatch, written):
    plug_in("GPU-aa", "GPU-bb", "GPU-cc")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    listed = list(Host.model_validate({"address": "192.0.2.11", "gpus": written}).gpus)

    assert nvidia_smi.usable(nvidia_smi.gpus(), listed) == ["GPU-cc", "GPU-aa"]
    with pytest.raises(LaunchError, match=r"(?s)gpus lists 3.*0 \(GPU-aa\)"):
        nvidia_smi.usable(nvidia_smi.gpus(), [*listed, "3"])


def test_nccl_is_kept_from_taking_a_name_as_a_prefix():
    assert [nccl.exactly(name, ["eth1", "eth10"]) for name in ("eth1", "eth10")] == ["=eth1", "eth10"]


def test_an_interface_in_nccl_conf_is_left_alone_and_the_log_names_the_transport(machines, group, plug_in, tmp_path):
    plug_in("GPU-aa", "GPU-bb")
    (tmp_path / "nccl.conf").write_text("# ours\nNCCL_SOCKET_IFNAME==lo\nNCCL_IB_DISABLE=1\n")
    shows = "note('interface', os.environ.get('NCCL_SOCKET_IFNAME'))"
    for rank, env in enumerate([{"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")}, {}]):
        machines[rank].start(shows, ranks=[rank], gpus=1, env=env, **group)

    assert [machine.noted("interface") for machine in machines] == [None, "lo"]
    machines[0].ended()
    assert "NCCL will use TCP, through NCCL_SOCKET_IFNAME==lo" in machines[0].log()


@pytest.mark.parametrize(
    ("devices", "library", "env", "forecast", "warning"),
    [
        (True, None, {}, "RDMA, through mlx5_0", ""),
        (True, "libabsent.so.1", {}, "TCP", "leave mlx5_0 idle: libabsent.so.1 is missing"),
        (False, None, {}, "TCP", "infiniband is missing"),
        (False, None, {"NCCL_IB_DISABLE": "1"}, "TCP", ""),
    ],
)
def test_adapters_that_nccl_cannot_reach_are_named(tmp_path, monkeypatch, devices, library, env, forecast, warning):
    for adapter, state in (("mlx5_0", "4: ACTIVE\n"), ("mlx5_1", "1: DOWN\n")):
        (tmp_path / f"sys/{adapter}/ports/1").mkdir(parents=True)
        (tmp_path / f"sys/{adapter}/ports/1/state").write_text(state)
    if devices:
        (tmp_path / "infiniband/uverbs0").mkdir(parents=True)
    # None loads the running program, which stands for a library that is there.
    for name, value in {"_ADAPTERS": tmp_path / "sys", "_DEVICES": tmp_path / "infiniband", "_VERBS": library}.items():
        monkeypatch.setattr(nccl, name, value)
    request = LaunchRequest("train", nodes=2, ranks=[0], env=env)

    found = list(checks.idle_rdma(SimpleNamespace(request=request, allocation=Allocation(1, 1))))

    assert nccl.forecast(env) == f"NCCL will use {forecast}"
    assert [warning in each["text"] for each in found] == [True] * bool(warning)


def test_the_entry_point_of_nvidias_images_sets_the_jobs_variables(tmp_path, monkeypatch):
    script = tmp_path / "nvidia_entrypoint.sh"
    script.write_text('#!/bin/sh\nprintf "== PyTorch ==\\n{"\nexport LD_LIBRARY_PATH="/compat lib"\nexec "$@"\n')
    script.chmod(0o755)
    monkeypatch.setattr(environment, "_NVIDIA_ENTRY_POINTS", [str(tmp_path / "absent"), str(script)])
    monkeypatch.setattr(os, "environ", dict(os.environ))

    environment.enter_image()

    assert environment.of_job(LaunchRequest("train"), "")["LD_LIBRARY_PATH"] == "/compat lib"
