"""The data sets, held whole in tensors: a batch is one indexing operation and needs no loader processes."""

from __future__ import annotations

import gzip
import importlib.util
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from job import Group, PayloadError

from classify import mnist, weights
from classify.models import CLASSES


@dataclass(frozen=True)
class Samples:
    images: torch.Tensor  # bytes, as count x height x width
    labels: torch.Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, indices: torch.Tensor) -> Samples:
        return Samples(self.images[indices], self.labels[indices])

    def batch(self, indices: torch.Tensor, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        return self.images[indices].to(device).unsqueeze(1) / 255, self.labels[indices].to(device, torch.int64)


@dataclass(frozen=True)
class Dataset:
    train: Samples
    validation: Samples

    @cached_property
    def sha256(self) -> str:
        return weights.sha256([self.train.images, self.train.labels, self.validation.images, self.validation.labels])


def load(group: Group, name: str, folder: Path, mirror: str) -> Dataset:
    if name == "mnist":
        mnist.provide(group, folder, mirror)
    with group.together():
        data = load_mnist(group, folder) if name == "mnist" else hold_out(read_digits())
    digests = group.gather(data.sha256)
    strays = [rank for rank, digest in enumerate(digests) if digest != digests[0]]
    if strays:
        raise PayloadError(f"ranks {strays} have other {name} data than rank 0. Give every node the same files.")
    return data


def hold_out(samples: Samples) -> Dataset:
    """Keep every fifth sample of each class for validation: the same ones whatever the seed."""
    held = torch.zeros(len(samples), dtype=torch.bool)
    for label in range(CLASSES):
        held[(samples.labels == label).nonzero()[4::5]] = True
    if not held.any():
        raise PayloadError(f"{len(samples)} samples are too few to hold some out. Supply five or more of a class.")
    return Dataset(samples.subset(~held), samples.subset(held))


def read_digits() -> Samples:
    # Importing scikit-learn takes seconds, and only its data file is needed.
    package = importlib.util.find_spec("sklearn")
    path = Path(package.origin).parent / "datasets/data/digits.csv.gz" if package and package.origin else None
    if path is None or not path.is_file():
        raise PayloadError(
            "the digits come with scikit-learn, and this Python does not have them. "
            "Install it (pip install scikit-learn), or train on MNIST with --data DIR."
        )
    with gzip.open(path, "rt") as lines:
        rows = torch.tensor([[float(value) for value in line.split(",")] for line in lines])
    images = rows[:, :-1].reshape(-1, 8, 8) * (255 / 16)
    return Samples(images.round().to(torch.uint8), rows[:, -1].to(torch.uint8))


def load_mnist(group: Group, folder: Path) -> Dataset:
    files = mnist.find(folder)
    test = read_pair(*(files[name] for name in mnist.TEST))
    if mnist.TRAIN[0] not in files:
        group.log(f"{folder} has only the t10k files: training on 80% of them and validating on the other 20%")
        return hold_out(test)
    train = read_pair(*(files[name] for name in mnist.TRAIN))
    if train.images.shape[1:] != test.images.shape[1:]:
        raise PayloadError(f"the train and t10k images in {folder} differ in size. Use the files of one data set.")
    return Dataset(train, test)


def read_pair(images_path: Path, labels_path: Path) -> Samples:
    images, labels = mnist.read_idx(images_path, dimensions=3), mnist.read_idx(labels_path, dimensions=1)
    if len(images) != len(labels):
        raise PayloadError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels. "
            "Use the files of one data set."
        )
    if labels.max() >= CLASSES:
        raise PayloadError(f"{labels_path} has the label {int(labels.max())}. Use labels from 0 to {CLASSES - 1}.")
    return Samples(images, labels)
