"""The classifier's model and optimizer, fed one sample at a time by a DataLoader, with torch's default threads."""

import argparse
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from classify import datasets, models
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Digits(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self) -> None:
        self.samples = datasets.hold_out(datasets.read_digits()).train

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.samples.images[index].unsqueeze(0) / 255, int(self.samples.labels[index])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--batch-size", type=int, required=True, help="over all ranks")
    options = parser.parse_args()

    dist.init_process_group("gloo")
    digits, share = Digits(), options.batch_size // dist.get_world_size()
    sampler: DistributedSampler[int] = DistributedSampler(digits)
    loader = DataLoader(digits, share, sampler=sampler, drop_last=True)
    model = DistributedDataParallel(models.build("cnn", *digits.samples.images.shape[-2:]))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4, nesterov=True)
    seconds = []
    for epoch in range(options.epochs + 1):
        began = time.perf_counter()
        sampler.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            torch.autograd.backward(cross_entropy(model(images), labels))
            optimizer.step()
        seconds.append(time.perf_counter() - began)
    if dist.get_rank() == 0:
        # The first epoch warms up.
        speed = options.epochs * len(loader) * options.batch_size / sum(seconds[1:])
        output = Path(os.environ["TRAINUP_OUTPUT"])
        output.mkdir(parents=True)
        (output / "metrics.json").write_text(json.dumps({"samplesPerSecond": speed}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
