import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE), str(HERE.parents[2] / "payloads")]


@pytest.fixture
def group(monkeypatch):
    """A real process group of one, in the test's own process."""
    import job
    import torch

    monkeypatch.delenv("RANK", raising=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with job.join_group("cpu") as joined:
        yield joined
    torch.set_num_threads(threads)


@pytest.fixture
def start_ranks(tmp_path):
    from payload_ranks import Ranks

    started = []

    def start(size, function, *arguments, **environment):
        started.append(Ranks(tmp_path / f"logs-{len(started)}", size, function, arguments, environment))
        return started[-1]

    yield start
    for ranks in started:
        ranks.kill()
