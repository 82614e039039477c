import hashlib
import json
import re

import classifier
import job
import pytest
import torch
from classify import datasets, mnist, models, training, weights
from payload_ranks import CHECKOUT, script

MNIST = CHECKOUT.parent / "shared/data/mnist"


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def newest_weights(folder):
    return torch.load(max(folder.glob("checkpoints/*.pt")), weights_only=True)["weights"]


@pytest.fixture
def train(start_ranks):
    def start(size, output, *arguments):
        return start_ranks(size, script, "classifier.py", *arguments, TRAINUP_OUTPUT=output, LOG_EVERY=1)

    return start


def test_sigterm_to_one_rank_stops_all_and_the_resumed_run_is_exact(train, tmp_path):
    # Three ranks, since with two the order of a sum cannot matter. Each has a folder of its own.
    arguments = ["--epochs", 4, "--checkpoint-every", 1000]
    train(3, tmp_path / "calm", *arguments).expect_exit(0)

    ranks = train(3, tmp_path / "node-{rank}", *arguments)
    ranks.await_text("step 3:")
    ranks.processes[2].terminate()
    [step] = {int(re.search(r"SIGTERM at step (\d+)", log)[1]) for log in ranks.expect_exit(143)}
    assert not (tmp_path / "node-0/metrics.json").exists()
    logs = train(3, tmp_path / "node-{rank}", *arguments).expect_exit(0)

    calm, resumed = metrics(tmp_path / "calm"), metrics(tmp_path / "node-0")
    assert (calm["resumedFromStep"], resumed["resumedFromStep"]) == (0, step)
    for key in ("weightsSha256", "accuracy", "loss", "steps"):
        assert resumed[key] == calm[key]
    for rank, log in enumerate(logs):
        assert f"rank {rank} weights sha256 {calm['weightsSha256']}" in log


def test_a_run_continues_at_another_world_size_and_counts_each_held_out_sample_once(train, tmp_path):
    train(1, tmp_path, "--max-steps", 5).expect_exit(0)
    train(2, tmp_path, "--max-steps", 30, "--batch-size", 51).expect_exit(0)

    result = metrics(tmp_path)
    assert (result["resumedFromStep"], result["steps"], result["worldSize"]) == (5, 30, 2)
    model = models.build("cnn", 8, 8).eval()
    model.load_state_dict(newest_weights(tmp_path))
    held_out = datasets.hold_out(datasets.read_digits()).validation
    assert len(held_out) % 2 == 1
    images, labels = held_out.batch(torch.arange(len(held_out)), torch.device("cpu"))
    scores = model(images)
    assert result["accuracy"] == int((scores.argmax(dim=1) == labels).sum()) / len(held_out) > 0.5
    assert result["loss"] == pytest.approx(torch.nn.functional.cross_entropy(scores, labels).item(), rel=1e-4)
    assert result["weightsSha256"] == weights.sha256(model.state_dict().values())

    train(1, tmp_path, "--max-steps", 30).expect_exit(0)
    assert metrics(tmp_path)["weightsSha256"] == result["weightsSha256"]


def test_all_ranks_explain_a_failure_of_one(train, tmp_path):
    (tmp_path / "file").touch()
    for log in train(2, tmp_path / "file").expect_exit(1):
        assert re.search("error: rank 0: .*Not a directory", log)
        assert "Traceback" not in log


def test_a_diverged_run_fails(train, tmp_path):
    [log] = train(1, tmp_path, "--lr", "1e30").expect_exit(1)
    assert "lower --lr" in log
    assert not (tmp_path / "metrics.json").exists()


@pytest.mark.skipif(not MNIST.is_dir(), reason="needs MNIST's t10k files in ../shared/data/mnist")
@pytest.mark.slow
def test_accuracy_on_mnist(train, tmp_path):
    files = mnist.find(MNIST)
    for name in mnist.TEST:
        assert hashlib.sha256(mnist.read(files[name])).hexdigest() == mnist.SHA256[name]

    train(2, tmp_path, "--data", MNIST, "--mirror", (tmp_path / "unused").as_uri()).expect_exit(0)

    assert metrics(tmp_path)["accuracy"] >= 0.97


def compare_unequal_buffers():
    with job.join_group("cpu") as group:
        model = torch.nn.BatchNorm1d(2)
        model.running_mean += group.rank
        weights.verify_equal(group, model)


def test_unequal_buffers_are_caught(start_ranks):
    for log in start_ranks(2, compare_unequal_buffers).expect_exit(1):
        assert "the weights of ranks [1] differ" in log


@pytest.mark.parametrize(
    ("name", "features", "imagenet_parameters"),
    [("resnet18", 512, 11_689_512), ("resnet50", 2048, 25_557_032), ("resnet101", 2048, 44_549_160)],
)
def test_the_resnets_are_the_published_ones(name, features, imagenet_parameters):
    with torch.device("meta"):
        model = models.build(name, 28, 28)
    two_more_colours, more_classes = 2 * 64 * 7 * 7, 990 * (features + 1)
    assert sum(map(torch.numel, model.parameters())) + two_more_colours + more_classes == imagenet_parameters


@pytest.mark.parametrize(("name", "shape"), [("cnn", (5, 7)), ("cnn", (17, 30)), ("resnet50", (8, 8))])
def test_models_take_any_image_size(group, name, shape):
    assert models.build(name, *shape)(torch.rand(2, 1, *shape)).shape == (2, 10)


def test_each_epoch_and_seed_has_its_own_order():
    orders = [training.epoch_order(50, seed, epoch).tolist() for seed in range(3) for epoch in range(3)]
    assert len(set(map(tuple, orders))) == 9
    assert all(sorted(order) == list(range(50)) for order in orders)


def test_data_implies_mnist():
    assert classifier.parse_options([]).dataset == "digits"
    assert classifier.parse_options(["--data", "here", "--local_rank=0"]).dataset == "mnist"


@pytest.mark.parametrize(
    ("arguments", "log_every", "message"),
    [
        ("--dataset digits --data here", "", "drop it"),
        ("--epochs 0", "", "--epochs: expected a whole number from 1"),
        ("--lr nan", "", "--lr must be above 0"),
        ("", "often", "LOG_EVERY: expected a whole number"),
    ],
)
def test_bad_options_are_refused(monkeypatch, capsys, arguments, log_every, message):
    monkeypatch.setenv("LOG_EVERY", log_every)
    with pytest.raises(SystemExit):
        classifier.parse_options(arguments.split())
    assert message in capsys.readouterr().err


def test_the_batch_must_fit_the_ranks_and_the_data():
    assert [classifier.choose_batch_size(None, ranks, 1000) for ranks in (1, 8, 32)] == [64, 64, 256]
    with pytest.raises(job.PayloadError, match="--batch-size 8 or more"):
        classifier.choose_batch_size(7, 4, 1000)
    with pytest.raises(job.PayloadError, match="more than the 1000 training samples"):
        classifier.choose_batch_size(1001, 4, 1000)
