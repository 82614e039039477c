"""Metrics, progress and GPUs, from scripts that know nothing of trainup."""

import json
import math
import random
from types import SimpleNamespace

import pytest

from tests.support import until
from trainup.node.launch.output import logs
from trainup.node.launch.output.writer import Log, Masker
from trainup.node.launch.recording import printed
from trainup.node.launch.recording.event_files import EventFile
from trainup.node.launch.recording.gpu_use import GpuUse


@pytest.mark.parametrize(
    ("line", "step", "metrics"),
    [
        ("step 9 loss 0.11", 9, {"loss": 0.11}),
        ("iter 9: loss 0.11, time 12.5ms, mfu -100.00%", 9, {"loss": 0.11, "time": 12.5, "mfu": -100}),
        ("loss=0.11", None, {"loss": 0.11}),
        ("{'loss': 0.11, 'learning_rate': 5e-05, 'epoch': 0.5}", 0.5, {"loss": 0.11, "learning_rate": 5e-5}),
        ("{'eval_loss': '0.25', 'epoch': '2'}", 2, {"eval_loss": 0.25}),
        ('{"step": 3, "train/loss": 1}', 3, {"train/loss": 1}),
        ("step 250: train loss 1.9, val loss 2.0", 250, {"train_loss": 1.9, "val_loss": 2.0}),
        ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.25", 1, {"loss": 1.25}),
        ("2027-01-02 10:00:01,123 INFO [rank 0] epoch 2 step 40/100 acc1=71.5 lr 1e-3", 40, {"acc1": 71.5, "lr": 1e-3}),
        ("Epoch 3:  50%|#####| 5/10 [00:01<00:01, 4.9it/s, v_num=0, val_acc=0.5]", 3, {"val_acc": 0.5}),
        ("loss: tensor(0.5000, grad_fn=<MeanBackward0>)", None, {"loss": 0.5}),
        ("  train_loss               =     1.5", None, {"train_loss": 1.5}),
        ("step 12,500/50,000 loss 1e30", 12500, {"loss": 1e30}),
        ("[val] epoch 1 loss 0.9", 1, {"val_loss": 0.9}),
        ("Train: loss 0.5 | Val: loss 0.75 acc 60%", None, {"loss": 0.5, "val_loss": 0.75, "val_acc": 60}),
        ("[D loss: 0.5] [G loss: 0.75]", None, {"d_loss": 0.5, "g_loss": 0.75}),
        ("loss_total: 2", None, {"loss_total": 2}),
        ("step 7 loss inf.", 7, {"loss": math.inf}),
    ],
)
def test_printed_metrics(line, step, metrics):
    assert printed.metrics_in(line) == (step, metrics)


@pytest.mark.parametrize(
    "line",
    [
        "Overriding: max_iters = 20",
        "Namespace(batch_size=32, loss_scale=1.0, eval_steps=500)",
        "step 199",
        "Map: 100%|##########| 5/5",
        "best val loss inf",
        "Epoch 1: val_loss improved from inf to 0.5",
        "loss information will follow",
        "[rank0]:     loss = 0.0",
        "Accuracy: 9866/10000",
        "step 3 uses torch 2.4.1 since 2027-01-02",
    ],
)
def test_lines_with_no_metric(line):
    assert printed.metrics_in(line) is None


def progress_of(*lines):
    progress = printed.Progress()
    for second, line in enumerate(lines):
        progress.hear(line, second)
    return progress.latest()


def test_progress_follows_the_count_of_the_whole_run():
    assert progress_of("step 10/100", "Accuracy: 9/10 on 01/02/2027 in /a/1/2", "step 20/100", "rank 1/4") == {
        "done": 20,
        "total": 100,
        "endsAt": 2 + 80 * 0.2,
    }
    assert progress_of("[03/15 10:00:00] 12,010/50,000", "12,020/50,000", "19/50", "[03/15 10:00:03]")["done"] == 12020
    assert progress_of("Epoch 1/5", "9/10", "Epoch 2/5", "1/10")["total"] == 5
    assert progress_of("Loading 2/2", "3/500", "4/8", "8/8", "4/500", "1/8", "2/8")["total"] == 500


def test_no_text_upsets_the_readers():
    chance, progress = random.Random(1), printed.Progress()
    parts = ["loss", "step", "=", ":", " ", "/", "9" * 30, "0", "1e999", "-", ".", "nan", "'", "\x1b[", "²", "٣", "e"]
    for _ in range(2000):
        for line in printed.lines_of("".join(chance.choices(parts, k=chance.randrange(30)))):
            step, metrics = printed.metrics_in(line) or (0, {})
            progress.hear(line, 0)
            assert math.isfinite(step or 0) and all(isinstance(each, float) for each in metrics.values())
        assert EventFile().scalars(b"\x10" + bytes(7) + chance.randbytes(24)) == []


WRITES_EVENTS = """
import torch
from torch.utils.tensorboard import SummaryWriter
with SummaryWriter(FOLDER) as writer:
    for step in range(300):
        writer.add_scalar("Loss/train", 1 / (step + 1), step)
    writer.add_image("picture", torch.rand(3, 300, 300))
    writer.add_text("note", "four")
    writer.add_histogram("weights", torch.rand(9))
    writer.add_scalar("new", 0.25, 7, new_style=True)
    writer.add_scalar("double", 0.1, 0, new_style=True, double_precision=True)
    writer.add_scalar("zero", 0, 1)
"""


def test_event_files_are_read_as_torch_writes_them_in_pieces_of_any_size(tmp_path):
    exec(WRITES_EVENTS, {"FOLDER": str(tmp_path)})
    [content] = [file.read_bytes() for file in tmp_path.glob("*tfevents*")]
    events, found = EventFile(), []

    while piece := content[events.offset : events.offset + 37]:
        found += [each[:3] for each in events.scalars(piece)]

    assert found[:300] == [("Loss/train", step, pytest.approx(1 / (step + 1), 1e-6)) for step in range(300)]
    assert found[300:] == [("new", 7, 0.25), ("double", 0, 0.1), ("zero", 1, 0)]


def test_the_last_values_come_from_every_source_and_none_from_an_earlier_execution(machine):
    state = {"log_history": [{"step": 5, "grad_norm": 2.5}, {"step": 9, "grad_norm": 1.5}]}
    machine.start(
        f"""
        os.makedirs("result/checkpoint-9")
        json.dump({{"eval_loss": 0.123456, "eval_samples": 8}}, open("result/eval_results.json", "w"))
        json.dump({state}, open("result/checkpoint-9/trainer_state.json", "w"))
        json.dump({{"test": {{"f1": 0.5}}}}, open("metrics.json", "w"))
        note("metrics.json", {{"accuracy": 0.987654}})
        print("step 8/9 loss 0.5 \\rstep 9/9 loss nan accuracy=0.99 eval_loss=0.12")
        """
    )
    first = machine.ended()
    machine.start("print('loss=0.25')", runId="second", resume=True)

    expected = {"accuracy": 0.987654, "loss": "nan", "eval_loss": 0.123456, "eval_samples": 8, "grad_norm": 1.5}
    assert first.metrics == {**expected, "test.f1": 0.5}
    assert (first.counted["done"], first.concerns[0][:25]) == (9, "its loss has become nan. ")
    assert (machine.ended().metrics, machine.report().concerns) == ({"loss": 0.25}, [])


def test_the_runs_own_gpus_are_sampled(machine, plug_in):
    plug_in("GPU-a utilization.gpu=85 memory.used=100", "GPU-b utilization.gpu=5")
    machine.start("wait_for('end')", gpus=1)

    status = until(lambda: (found := machine.report()).gpus and found)

    assert (status.gpus, status.facts["gpus"]) == ([{"use": 85, "memory": 100, "memoryTotal": 40960}], {"Lab GPU": 1})
    machine.stop()
    assert json.loads((machine.root / "runs/train/1/logs/gpus-0.jsonl").read_text().split("\n")[0])["gpus"] == [
        [85, 100]
    ]


def test_a_gpu_is_idle_after_five_minutes_without_work(tmp_path, plug_in):
    request = SimpleNamespace(host="alpha", hold=False, ranks=[0])
    allocation, execution = SimpleNamespace(memory={"GPU-a": 0, "GPU-b": 0, "GPU-c": 0}), SimpleNamespace(logs=tmp_path)
    gpus, warnings = GpuUse(SimpleNamespace(request=request, allocation=allocation, execution=execution)), []

    for seconds, use in ((0, 0), (200, 90), (400, 0), (600, 0), (700, 90)):
        plug_in(f"GPU-a utilization.gpu={use}", "GPU-b utilization.gpu=99", "GPU-c utilization.gpu=[N/A]")
        gpus.update(1e9 + seconds)
        warnings.append(gpus.warning[:39])

    assert warnings == ["", "", "", "1 of its 3 GPUs on alpha has been idle ", ""]


def test_a_log_keeps_its_beginning_and_its_end_and_a_reader_keeps_its_place(tmp_path, monkeypatch):
    for name, value in {"LARGEST": 8000, "KEPT": 1000, "PIECE": 300}.items():
        monkeypatch.setattr(logs, name, value)
    log, followed, offset, sizes = Log(path := tmp_path / "log", Masker(()), echo=False), "", 0, []

    for number in range(3000):
        log.write(b"line %04d\n" % number)
        sizes.append(path.stat().st_size)
        if number % 20 == 19:
            read = logs.read(path, offset, None)
            followed, offset = followed + read["text"], read["offset"]

    everything, kept = "".join(f"line {number:04}\n" for number in range(3000)), path.read_text()
    head, missing, tail = (
        kept[:1000],
        logs.left_out(kept[1000:][: logs.CUT_LENGTH].encode()),
        kept[1000 + logs.CUT_LENGTH :],
    )
    assert max(sizes) <= 8000 and followed == everything
    assert (head, tail) == (everything[:1000], everything[1000 + missing :]) and len(tail) >= 1000
    assert logs.read(path, None, 1) == {"text": "line 2999\n", "offset": len(everything), "more": False}
    assert "bytes are left out here" in logs.read(path, 2000, None)["text"]
