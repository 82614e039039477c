"""Which GPUs a run gets, with made-up GPUs."""

import resource
import sys
from types import SimpleNamespace

import pytest

from trainup.node import nvidia_smi
from trainup.node.launch.workers import gpus

A, B, C, D = UUIDS = [f"GPU-{letter * 8}" for letter in "abcd"]
SHOWS = """
    note("order", os.environ.get("CUDA_DEVICE_ORDER"))
    note(f"sees-{rank}", [os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ["PET_NPROC_PER_NODE"]])
    time.sleep(600)
"""
TRAINS = "process=/usr/bin/python3:3000"
AUTO = {"gpus": None, "procsPerNode": "auto"}


@pytest.fixture(autouse=True)
def four_gpus(plug_in):
    plug_in(*UUIDS)


def test_runs_get_separate_gpus_by_number_until_none_is_left(machine):
    machine.start(SHOWS, nodes=2, gpus=1)
    machine.start(SHOWS, job="tune", gpus=2, procsPerNode="auto", env={"CUDA_DEVICE_ORDER": "FASTEST_FIRST"})
    assert [machine.noted(f"sees-{rank}") for rank in (0, 1)] == [["0", "1"], ["1", "1"]]
    assert (machine.noted("sees-0", "tune"), machine.noted("order", "tune")) == (["2,3", "2"], "PCI_BUS_ID")

    refused = machine.start(SHOWS, job="late", gpus=1)

    assert refused.state == "failed"
    assert "job train of demo/dev holds 2, job tune of demo/dev holds 2" in refused.cause
    machine.stop("tune", wait=True)
    assert gpus.free(UUIDS) == UUIDS[2:]


@pytest.mark.parametrize("short", [0, 1])
def test_a_machine_with_too_few_gpus_fails_its_peers_too(machines, group, short):
    machines[1 - short].start(ranks=[1 - short], **group)
    machines[short].start(ranks=[short], gpus=5, **group)

    assert f"needs 5 GPUs on {machines[short].root.name}, which has 4" in machines[1 - short].ended().cause


@pytest.mark.parametrize(
    ("lines", "request_", "sees", "held"),
    [
        (UUIDS, {"gpus": None}, ["0,1,2,3", "1"], UUIDS),
        (UUIDS, AUTO, ["0,1,2,3", "4"], UUIDS),
        (UUIDS, {"gpus": None, "nodes": 3}, ["0", "1"], [A, B, C]),
        (UUIDS, {"gpus": 1, "gpuChoices": [D]}, ["3", "1"], [D]),
        (UUIDS, {"gpus": 0, "nodes": 2, "procsPerNode": 3}, ["", "3"], []),
        ([f"{A} {TRAINS}", f"{B} memory.used=30000", C, D], {"gpus": 1}, ["2", "1"], [C]),
        ([A, f"{B} {TRAINS}", C], AUTO, ["0,2", "2"], [A, C]),
        ([f"{A} {TRAINS}", B], {"gpus": None}, ["1", "1"], [B]),
        ([f"{A} memory.used=1500 memory.total=4096 process=remote-desktop:200"], {"gpus": 1}, ["0", "1"], [A]),
        ([A, f"{B} {TRAINS}"], {"gpus": 1, "env": {"CUDA_VISIBLE_DEVICES": "1"}}, ["1", "1"], [B]),
        (UUIDS, {**AUTO, "env": {"CUDA_VISIBLE_DEVICES": ""}}, ["", "1"], []),
        ([f"{A} mig.mode.current=Enabled memory.used=[N/A]", B], AUTO, [B, "1"], [B]),
        (["! 18 Driver/library version mismatch"], {"gpus": 0}, ["", "1"], []),
    ],
)
def test_what_a_node_sees(machine, plug_in, lines, request_, sees, held):
    plug_in(*lines)

    machine.start(SHOWS, **request_)

    assert machine.noted("sees-0") == sees
    assert [uuid for uuid in UUIDS if gpus.holder(uuid)] == held


@pytest.mark.parametrize(
    ("lines", "request_", "cause"),
    [
        (["! 18 Driver/library version mismatch"], AUTO, "On alpha: nvidia-smi fails: Driver/library version mismatch"),
        (["! 9 It could not communicate with the driver"], {"gpus": None}, "nvidia-smi fails"),
        ([A], {"gpus": None, "nodes": 2}, "To train on the CPU, set resources.gpu: 0"),
        ([f"{A} {TRAINS}"], AUTO, "but python3 (process 4242) holds 1"),
        ([f"{A} mig.mode.current=Enabled"], AUTO, "split by MIG"),
        ([A], {**AUTO, "env": {"CUDA_VISIBLE_DEVICES": "5"}}, "which has 0 that the job's CUDA_VISIBLE_DEVICES names"),
    ],
)
def test_no_run_falls_back_to_the_cpu_or_to_a_gpu_in_use(machine, plug_in, lines, request_, cause):
    plug_in(*lines)

    refused = machine.start(SHOWS, **request_)

    assert refused.state == "failed" and cause in refused.cause


@pytest.mark.parametrize(("visible", "sees"), [("2,0", "2,0"), ("GPU-bb", "1"), ("1,-1,2", "1"), ("MIG-ab", "MIG-ab")])
def test_the_machines_own_choice_of_gpus_is_kept(machine, monkeypatch, visible, sees):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    machine.start(SHOWS, **AUTO)

    assert machine.noted("sees-0")[0] == sees


def test_memory_that_is_just_being_freed_is_waited_for_and_a_skipped_gpu_is_named(plug_in, monkeypatch, machines):
    plug_in(f"{A} memory.used=30000", f"{B} {TRAINS}")
    monkeypatch.setattr(gpus, "_MEMORY_IS_FREED_WITHIN", 600)
    with monkeypatch.context() as patch:
        patch.setattr(gpus, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: plug_in(A, f"{B} {TRAINS}")))
        assert gpus.idle(gpus.surveyed(machines[0].request(), nvidia_smi.gpus())) == [A]

    machines[0].start("", **AUTO)
    machines[0].ended()
    assert "1 of the GPUs are in use by python3 (process 4242)" in machines[0].log()


def test_a_swarm_s_choice_of_gpus_that_the_settings_leave_out_fails_the_run(machine, monkeypatch):
    monkeypatch.setenv("DOCKER_RESOURCE_GPU", f"{A},{B}")

    refused = machine.start(SHOWS, **AUTO, gpuChoices=[C, D], busyGpus={}, gpuVariable="DOCKER_RESOURCE_GPU")

    assert "a setting that leaves them out holds 2" in refused.cause


def test_a_pod_holds_its_gpus_even_without_nvidia_smi(machine, tmp_path):
    (tmp_path / "nvidia-smi").unlink()

    assert gpus.as_given(machine.request(gpus=8)).gpus == 8


def test_a_node_fails_if_the_real_torch_cannot_use_its_gpus(machine):
    """As Transformers does, the script looks for torch before it imports it."""
    source = "import importlib.util; importlib.util.find_spec('torch'); import torch; note('trained')"
    # No real machine has a GPU of this number, so the test holds on one with a GPU too.
    source = f"os.environ['CUDA_VISIBLE_DEVICES'] = '99'; {source}"

    machine.start(source, gpus=1, command=[sys.executable, "main.py"])

    ended = machine.ended()
    assert ended.state == "failed" and "holds 1 GPU, which torch cannot use: torch 2." in ended.cause


@pytest.mark.parametrize(("before", "asked"), [("pass", 1), ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", 0)])
def test_cuda_is_tried_once_and_not_in_the_scripts_own_process(machine, tmp_path, before, asked):
    (tmp_path / "site/torch").mkdir(parents=True)
    (tmp_path / "site/torch/__init__.py").write_text("from . import cuda")
    asks = tmp_path / "asks"
    asks.touch()
    (tmp_path / "site/torch/cuda.py").write_text(
        f"import os\ndef is_available(): print(os.getpid(), file=open({str(asks)!r}, 'a'), flush=True); return True"
    )
    source = f"{before}; import torch; subprocess.run([sys.executable, '-c', 'import torch']); note('pid', os.getpid())"

    machine.start(source, gpus=1, command=[sys.executable, "main.py"], env={"PYTHONPATH": str(tmp_path / "site")})

    assert machine.ended().state == "succeeded"
    assert len(asks.read_text().split()) == asked and str(machine.noted("pid")) not in asks.read_text().split()


def test_a_job_may_open_more_files_than_its_starter(machine):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        machine.start("note('open', len([open(os.devnull) for _ in range(2000)]))")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    assert machine.noted("open") == 2000
