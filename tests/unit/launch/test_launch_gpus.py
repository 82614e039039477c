"""GPU claims, with made-up GPUs."""

import os

import pytest

from trainup.node.launch.workers import gpus

UUIDS = [f"GPU-{letter * 8}" for letter in "abcd"]
SHOWS = (
    'note(f"sees-{rank}", [os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ["PET_NPROC_PER_NODE"]]); time.sleep(600)'
)


@pytest.fixture(autouse=True)
def four_gpus(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text(
        f"#!/bin/sh\n[ \"$*\" = '--query-gpu=uuid --format=csv,noheader' ] && printf '%s\\n' {' '.join(UUIDS)}"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


def test_runs_get_separate_gpus_until_none_is_left(machine):
    machine.start(SHOWS, nodes=2, gpus=1)
    machine.start(SHOWS, job="tune", gpus=2, procsPerNode="auto")
    assert [machine.noted(f"sees-{rank}") for rank in (0, 1)] == [[UUIDS[0], "1"], [UUIDS[1], "1"]]
    assert machine.noted("sees-0", "tune") == [",".join(UUIDS[2:]), "2"]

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
    ("request_", "sees", "held"),
    [
        ({}, [None, "1"], 0),
        ({"procsPerNode": "auto"}, [",".join(UUIDS), "4"], 4),
        ({"nodes": 3}, [UUIDS[0], "1"], 3),
        ({"nodes": 2, "procsPerNode": 3}, ["", "3"], 0),
        ({"gpus": 1, "gpuChoices": UUIDS[3:]}, [UUIDS[3], "1"], 1),
    ],
)
def test_what_a_node_sees(machine, request_, sees, held):
    machine.start(SHOWS, **{"gpus": None, **request_})

    assert machine.noted("sees-0") == sees
    assert len(gpus.free(UUIDS)) == 4 - held


@pytest.mark.parametrize(("visible", "indexes"), [("2,0", [2, 0]), ("GPU-bb", [1]), ("", []), ("1,-1,2", [1])])
def test_the_users_own_choice_of_gpus_is_kept(monkeypatch, visible, indexes):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    assert gpus.discover() == [UUIDS[index] for index in indexes]
