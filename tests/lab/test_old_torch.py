"""The launcher and the payloads under a torch as old as that of NVIDIA's image 22.08, which lies after 1.12."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import CHECKOUT, until
from trainup.node.launch import verbs
from trainup.node.protocol import LaunchRequest

from . import packages

pytestmark = pytest.mark.extended
PAYLOADS = CHECKOUT / "payloads"


@pytest.fixture(scope="module")
def python():
    return packages.conda("old-torch", "python=3.9", "pytorch=1.12.1=cpu*", "numpy<2", "scikit-learn") / "bin/python"


def test_the_back_end_for_gpus_has_a_name_that_it_knows(python):
    """This build has no NCCL, which it says only after it has accepted the name."""
    source = "import job, torch; job.choose_device = torch.device; job.join_group('cuda').__enter__()"

    said = subprocess.run([python, "-B", "-c", source], cwd=PAYLOADS, capture_output=True, text=True).stderr

    assert "doesn't have NCCL built in" in said


def test_the_classifier_trains_on_two_nodes_and_resumes(python, tmp_path):
    for steps in (20, 40):
        job = {"script": str(PAYLOADS / "classifier.py"), "args": ["--max-steps", str(steps)], "nodes": 2, "gpus": 0}
        request = LaunchRequest("train", str(steps), root=str(tmp_path), python=str(python), resume=True, **job)
        output = verbs.start(request, None).record.output
        until(lambda: not verbs.find(str(tmp_path), "train").is_alive(), 600)
        events = verbs.reports(str(tmp_path))[0].events
        assert "succeeded" in [each.kind for each in events], events

    metrics = json.loads(Path(output, "metrics.json").read_text())
    assert (metrics["worldSize"], metrics["resumedFromStep"], metrics["steps"]) == (2, 20, 40)
