"""`make test-gpu`: the launcher and the payloads on a real GPU. It needs a Python with torch, and no other package."""

import io
import json
import os
import struct
import subprocess
import sys
import tarfile
import tempfile
import textwrap
import time
import unittest
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
sys.path.append(str(CHECKOUT / "components"))

from node import nvidia_smi  # noqa: E402
from node.launch import verbs  # noqa: E402
from node.launch.workers import gpus  # noqa: E402
from node.protocol import ENDED, LaunchRequest  # noqa: E402

DEADLINE = time.monotonic() + 450
PRELUDE = """\
import json, os, pathlib, signal, time
def note(**values):
    draft = pathlib.Path(os.environ["TRAINUP_OUTPUT"], "draft")
    draft.write_text(json.dumps(values))
    draft.rename(draft.with_name("metrics.json"))
def fill(share):
    return torch.ones(int(torch.cuda.get_device_properties(0).total_memory * share), dtype=torch.uint8, device="cuda")
"""


def until(condition):
    while not (found := condition()):
        if time.monotonic() > DEADLINE:
            raise TimeoutError("The checks have used up their time.")
        time.sleep(0.2)
    return found


class OnOneGpu(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        present = nvidia_smi.gpus()
        idle = gpus.free([uuid for uuid in nvidia_smi.usable(present) if uuid not in nvidia_smi.busy(present)])
        if not idle:
            raise AssertionError(f"These checks need an idle GPU. nvidia-smi lists {len(present)}, and none is idle.")
        cls.uuid = os.environ["CUDA_VISIBLE_DEVICES"] = idle[-1]
        print(*present, sep="\n")

    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="trainup-gpu-")
        self.addCleanup(scratch.cleanup)
        self.root = scratch.name

    def start(self, source="", job="train", **fields):
        packed, text = io.BytesIO(), (PRELUDE + textwrap.dedent(source)).encode()
        with tarfile.open(fileobj=packed, mode="w:gz") as tar:
            tar.add(CHECKOUT / "payloads", ".")
            main = tarfile.TarInfo("main.py")
            main.size = len(text)
            tar.addfile(main, io.BytesIO(text))
        fields = {"script": "main.py", "procs_per_node": "auto", "stop_grace": 10, **fields}
        self.addCleanup(verbs.close, self.root, job)
        verbs.start(LaunchRequest(job, run_id="first", root=self.root, **fields), packed.getvalue())

    def report(self, job="train"):
        return verbs.reports(self.root, job)[-1]

    def log(self, job="train"):
        return verbs.logs(self.root, job, None, {})["0"]["text"]

    def expect(self, state, job="train"):
        """Returns the cause."""
        end = until(lambda: [each for each in self.report(job).events if each.kind in ENDED])[-1]
        self.assertEqual(end.kind, state, end.text)
        return end.text

    def metrics(self):
        file = Path(self.report().record.output, "metrics.json")
        until(lambda: file.exists() or any(each.kind in ENDED for each in self.report().events))
        self.assertTrue(file.exists(), self.log())
        return json.loads(file.read_text())

    def test_a_run_uses_the_gpu_that_it_claimed_and_keeps_others_off(self):
        self.start("""
            import torch
            held = fill(0.4)
            note(count=torch.cuda.device_count(), number=int(os.environ["CUDA_VISIBLE_DEVICES"]))
            time.sleep(600)
        """)
        self.assertEqual(self.metrics()["count"], 1)
        self.assertIn(self.uuid, nvidia_smi.busy(nvidia_smi.gpus()))

        self.start(job="late")

        self.assertIn("job train holds 1", self.expect("failed", "late"))
        verbs.stop(self.root, "train")
        self.start("import torch; fill(0.7)", job="next")
        self.expect("succeeded", "next")

    def test_a_gpu_that_another_program_uses_is_refused(self):
        source = f"{PRELUDE}import torch; held = fill(0.4); print(flush=True); input()"
        with subprocess.Popen([sys.executable, "-c", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
            try:
                self.assertTrue(other.stdout.readline())
                self.start()
                self.assertIn("To share a GPU with another program", self.expect("failed"))
            finally:
                other.kill()

    def test_a_node_fails_if_torch_finds_no_gpu(self):
        self.start("os.environ['CUDA_VISIBLE_DEVICES'] = '99'; import torch")

        self.assertIn("which torch cannot use", self.expect("failed"))

    def test_a_script_may_fork_before_it_uses_the_gpu(self):
        self.start("""
            import torch
            if not os.fork():
                note(total=torch.ones(3, device="cuda").sum().item())
                os._exit(0)
            os.wait()
        """)

        self.assertEqual(self.metrics(), {"total": 3})

    def test_a_killed_rank_restarts_and_gets_its_memory_and_nccl_back(self):
        source = """
            import torch, torch.distributed as dist
            dist.init_process_group("nccl")
            held, restarts = fill(0.6), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
            dist.all_reduce(held[:8])
            torch.cuda.synchronize()
            restarts or os.kill(os.getpid(), signal.SIGKILL)
            note(restarts=restarts)
            dist.destroy_process_group()
        """
        self.start(source, restarts=1)

        self.expect("succeeded")
        self.assertEqual(self.metrics(), {"restarts": 1})

    def test_the_all_reduce_payload_uses_nccl(self):
        self.start(script="allreduce.py")

        self.expect("succeeded")
        self.assertEqual([self.metrics()[key] for key in ("backend", "sum")], ["nccl", 1])

    def test_the_classifier_learns_on_the_gpu(self):
        """Each of its ten classes is a bright row."""
        labels = [index % 10 for index in range(1000)]
        pixels = bytes(255 * (row == label) for label in labels for row in range(12) for _ in range(12))
        Path(self.root, "t10k-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 1000, 12, 12) + pixels)
        Path(self.root, "t10k-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 1000) + bytes(labels))

        self.start(script="classifier.py", args=["--data", self.root, "--epochs", "15"])

        self.expect("succeeded")
        self.assertIn("cuda:0", self.log())
        self.assertGreater(self.metrics()["accuracy"], 0.9)
