import math
import os
import subprocess
import sys
from pathlib import Path

import job
import pytest
import torch


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({}, math.inf),
    ],
)
def test_cpu_quota(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert job.cpu_quota(tmp_path) == cores


@pytest.mark.parametrize(
    ("neighbours", "quota", "at_most", "omp", "chosen"),
    [
        (4, math.inf, None, "", [4]),
        (32, math.inf, None, "", [1]),
        (1, 2.5, None, "", [2]),
        (1, math.inf, 1, "", [1]),
        (4, math.inf, 1, "7", []),
    ],
)
def test_ranks_divide_the_sixteen_cores_of_their_machine(monkeypatch, neighbours, quota, at_most, omp, chosen):
    calls = []
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 32)
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    monkeypatch.setattr(job, "cpu_quota", lambda _: quota)
    monkeypatch.setattr(job.Group, "gather", lambda _, mine: [mine] * neighbours + ["another machine"])

    job.share_cores(job.Group(0, neighbours + 1, torch.device("cpu")), at_most)

    assert calls == chosen


def test_a_rank_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "99")
    with pytest.raises(job.PayloadError, match="local rank 99 needs a GPU"):
        job.choose_device("cuda")


def test_the_output_folder_has_a_default(monkeypatch):
    monkeypatch.delenv("TRAINUP_OUTPUT", raising=False)
    assert job.output_folder("classifier") == Path("outputs/classifier")


def test_a_crash_that_awaits_pythons_shutdown_costs_neither_the_status_nor_the_output():
    script = "import atexit, job, os; atexit.register(os.abort); job.run(lambda: print('last words') or 7)"
    environment = os.environ | {"PYTHONPATH": str(Path(job.__file__).parent), "PYTHONUNBUFFERED": ""}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (7, "last words\n")
