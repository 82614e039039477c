"""The training loop. A step depends only on the weights, the optimizer and `Progress`, so a resumed run is exact."""

from __future__ import annotations

import math
import signal
import time
from dataclasses import asdict, dataclass

import torch
import torch.distributed as dist
from job import Group, PayloadError
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from classify.checkpoints import Checkpoints
from classify.datasets import Dataset

WARMUP_FRACTION = 0.1
VALIDATION_BATCH = 256


@dataclass(frozen=True)
class Plan:
    epochs: int
    max_steps: int | None
    batch_size: int  # over all ranks, so that the world size does not change what is learned
    lr: float
    seed: int
    checkpoint_every: int
    log_every: int

    def lr_at(self, epochs_done: float) -> float:
        """A linear warm-up, then half a cosine."""
        fraction = epochs_done / self.epochs
        return self.lr * min(1, 0.01 + fraction / WARMUP_FRACTION) * (1 + math.cos(math.pi * fraction)) / 2


@dataclass
class Progress:
    step: int = 0
    epoch: int = 0
    offset: int = 0  # into the epoch's order, in samples: that holds at any world size and batch size
    samples: int = 0
    seconds: float = 0


def epoch_order(count: int, seed: int, epoch: int) -> torch.Tensor:
    # The generator uses only the low 32 bits of its seed.
    return torch.randperm(count, generator=torch.Generator().manual_seed((seed * 1_000_003 + epoch) % 2**32))


class Trainer:
    def __init__(self, group: Group, model: nn.Module, data: Dataset, plan: Plan, checkpoints: Checkpoints) -> None:
        self.group, self.data, self.plan, self.checkpoints = group, data, plan, checkpoints
        self.model = model.to(group.device)
        self.optimizer = torch.optim.SGD(model.parameters(), plan.lr, momentum=0.9, weight_decay=5e-4, nesterov=True)
        self.progress = Progress()
        self.signalled = False
        self._resume()
        self.first_step = self.progress.step
        self.parallel = DistributedDataParallel(
            model, device_ids=[group.device] if group.device.type == "cuda" else None, gradient_as_bucket_view=True
        )
        self._settle_buckets()

    def train(self) -> bool:
        """Train to the end of the plan and return True, or until any rank gets SIGTERM and return False."""
        signal.signal(signal.SIGTERM, self._note_signal)
        while not self._finished():
            if not self._train_epoch():
                return False
        return True

    @torch.no_grad()
    def validate(self) -> tuple[float, float]:
        """Return the loss and the accuracy on the held-out samples, each of which one rank sees once."""
        # Batch normalization's statistics are local after a step. As in DDP's own forward pass, rank 0's count.
        for buffer in self.model.buffers():
            dist.broadcast(buffer, src=0)
        self.model.eval()
        samples, loss, correct = self.data.validation, 0.0, 0
        mine = torch.arange(len(samples))[self.group.rank :: self.group.size]
        for start in range(0, len(mine), VALIDATION_BATCH):
            images, labels = samples.batch(mine[start : start + VALIDATION_BATCH], self.group.device)
            scores = self.model(images)
            loss += cross_entropy(scores, labels, reduction="sum").item()
            correct += int((scores.argmax(dim=1) == labels).sum())
        self.model.train()
        total_loss, total_correct = self.group.sum(loss, correct)
        self._check_finite(total_loss)
        return total_loss / len(samples), total_correct / len(samples)

    def _finished(self) -> bool:
        return self.progress.epoch >= self.plan.epochs or self.progress.step >= (self.plan.max_steps or math.inf)

    def _train_epoch(self) -> bool:
        plan, progress, epoch = self.plan, self.progress, self.progress.epoch
        order = epoch_order(len(self.data.train), plan.seed, epoch)
        while progress.epoch == epoch and not self._finished():
            started = time.perf_counter()
            # The last batch is moved back if a resumed run's batches are larger than what is left of the epoch.
            start = min(progress.offset, len(order) - plan.batch_size)
            my_loss = self._step(order[start : start + plan.batch_size], plan.lr_at(epoch + start / len(order)))
            # Ranks hear of a signal at different times, or not at all. Here they agree on the step to stop at.
            loss, signals = self.group.sum(my_loss, self.signalled)
            self._advance(time.perf_counter() - started)
            self._check_finite(loss)

            if plan.log_every and progress.step % plan.log_every == 0:
                self.group.log(f"step {progress.step}: loss {loss:.4f}")
            if signals or self._finished() or progress.step % plan.checkpoint_every == 0:
                self._save()
            if signals:
                return False
        if progress.epoch > epoch:
            loss, accuracy = self.validate()
            self.group.log(f"epoch {progress.epoch} of {plan.epochs}: accuracy {accuracy:.4f}, loss {loss:.4f}")
        return True

    def _step(self, batch: torch.Tensor, lr: float) -> float:
        """Learn from this rank's share of the batch, and return its share of the mean loss."""
        images, labels = self.data.train.batch(batch[self.group.rank :: self.group.size], self.group.device)
        loss = cross_entropy(self.parallel(images), labels, reduction="sum") / len(batch)
        self.optimizer.zero_grad()
        # DDP averages over the ranks. Undoing that weighs all samples alike when the shares are uneven.
        torch.autograd.backward(loss * self.group.size)
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = lr
        self.optimizer.step()
        return loss.item()

    def _advance(self, seconds: float) -> None:
        progress, batch_size = self.progress, self.plan.batch_size
        progress.step += 1
        progress.samples += batch_size
        progress.seconds += seconds
        progress.offset += batch_size
        if progress.offset + batch_size > len(self.data.train):
            progress.epoch += 1
            progress.offset = 0

    def _settle_buckets(self) -> None:
        """Make one backward pass that changes nothing.

        DDP regroups the gradients after its first pass, which changes the order of their sums from three ranks up.
        Without this, the first step after a resume would round differently from the same step of an undisturbed run.
        """
        self.model.eval()
        images, _ = self.data.train.batch(torch.arange(2), self.group.device)
        self.parallel(images).sum().backward()
        self.model.train()

    def _save(self) -> None:
        state = {"weights": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        self.checkpoints.save(self.progress.step, {**state, "progress": asdict(self.progress)})

    def _resume(self) -> None:
        state = self.checkpoints.load()
        if state is not None:
            self.model.load_state_dict(state["weights"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.progress = Progress(**state["progress"])
            self.group.log(f"resumed from step {self.progress.step}")

    def _note_signal(self, *_: object) -> None:
        self.signalled = True

    def _check_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise PayloadError(f"the loss is {loss} at step {self.progress.step}. Start afresh with a lower --lr.")
