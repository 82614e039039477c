import json

import allreduce
import pytest
import torch
from job import PayloadError
from payload_ranks import script


def test_ranks_report_the_sum_and_the_bandwidth(start_ranks, tmp_path):
    logs = start_ranks(4, script, "allreduce.py", "--local-rank=0", TRAINUP_OUTPUT=tmp_path / "out").expect_exit(0)

    for rank, log in enumerate(logs):
        assert f"rank {rank} of 4 on " in log
        assert "sum 10\n" in log
    assert ["MB/s" in log for log in logs] == [True, False, False, False]
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["worldSize"], metrics["sum"], metrics["backend"]) == (4, 10, "gloo")
    assert metrics["bandwidth"] > 0
    assert metrics["busBandwidth"] == pytest.approx(1.5 * metrics["bandwidth"], abs=2)


def test_a_node_that_runs_alone_is_caught(start_ranks, tmp_path):
    [log] = start_ranks(1, script, "allreduce.py", "--expect-world-size", 2, TRAINUP_OUTPUT=tmp_path).expect_exit(1)

    assert "error: expected each of the ranks 0 to 1 once, but found [0]" in log
    assert not (tmp_path / "metrics.json").exists()


def test_a_repeated_rank_is_caught():
    with pytest.raises(PayloadError, match=r"found \[0, 1, 1\]"):
        allreduce.check_ranks([0, 1, 1], 3)


def test_one_wrong_sum_is_caught():
    with pytest.raises(PayloadError, match="1 of 3 sums are wrong: 5 instead of 6"):
        allreduce.check_sum(torch.tensor([6, 5, 6]), 3)
