import errno
import os

import pytest
import torch
from classify.checkpoints import Checkpoints
from job import PayloadError


@pytest.fixture
def checkpoints(group, tmp_path):
    return Checkpoints(group, tmp_path, "cnn", "digits", "abc")


def save(checkpoints, *steps):
    for step in steps:
        checkpoints.save(step, {"weights": torch.full([10_000], step)})


def loaded_step(checkpoints):
    return int(checkpoints.load()["weights"][0])


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_newest_three_are_kept_and_other_files_left_alone(checkpoints, tmp_path):
    (tmp_path / "best.pt").touch()
    (tmp_path / "step-00000001.0f.part").touch()
    assert checkpoints.load() is None

    save(checkpoints, 1, 2, 3, 99_999_999, 100_000_000)

    assert names(tmp_path) == ["best.pt", "step-00000003.pt", "step-100000000.pt", "step-99999999.pt"]
    assert loaded_step(checkpoints) == 100_000_000


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-100], lambda data: data[:40_000] + b"\xff" + data[40_001:]],
    ids=["empty", "cut short", "one byte changed"],
)
def test_a_damaged_one_is_skipped_and_its_step_can_be_saved_again(checkpoints, tmp_path, capsys, damage):
    save(checkpoints, 1, 2)
    newest = tmp_path / "step-00000002.pt"
    newest.write_bytes(damage(newest.read_bytes()))

    assert loaded_step(checkpoints) == 1
    assert f"skipping the damaged checkpoint {newest}" in capsys.readouterr().out
    save(checkpoints, 2)
    assert loaded_step(checkpoints) == 2
    assert len(list(tmp_path.glob("*.damaged"))) == 1


def test_an_existing_one_is_never_replaced(checkpoints):
    save(checkpoints, 1)
    with pytest.raises(PayloadError, match="another run has written"):
        checkpoints.save(1, {"weights": torch.zeros(1)})
    assert loaded_step(checkpoints) == 1


def test_a_full_disk_loses_nothing(checkpoints, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(checkpoints, 1, 2, 3)
    before = names(tmp_path)
    monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(PayloadError, match=r"cannot write .*step-00000004.pt.*No space left"):
        save(checkpoints, 4)
    assert names(tmp_path) == before


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"model": "resnet18"}, "is of resnet18 on digits, but this run is of cnn on digits"),
        ({"dataset": "mnist"}, "is of cnn on mnist, but this run is of cnn on digits"),
        ({"dataSha256": "def"}, "was trained on other digits files"),
        ({"formatVersion": 2}, "has format version 2, but this script reads version 1"),
    ],
)
def test_that_of_another_run_is_refused_and_kept(checkpoints, tmp_path, header, message):
    torch.save({**checkpoints.header, **header}, tmp_path / "step-00000005.pt")

    with pytest.raises(PayloadError, match=message):
        checkpoints.load()
    assert names(tmp_path) == ["step-00000005.pt"]
