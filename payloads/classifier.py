"""Train a classifier of handwritten digits with DistributedDataParallel. It resumes from its newest checkpoint."""

from __future__ import annotations

import argparse
import math
import os
import signal
from pathlib import Path

import job
import torch
from classify import datasets, mnist, models, weights
from classify.checkpoints import Checkpoints
from classify.training import Plan, Trainer
from job import PayloadError

STOPPED = 128 + signal.SIGTERM
CNN_THREADS = 1  # its operations are so small that more threads mostly wait for each other


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = job.argument_parser(__doc__)
    add, positive = parser.add_argument, job.whole_number(1)
    add("--model", choices=models.NAMES, default="cnn", help="default: cnn")
    add("--dataset", choices=["digits", "mnist"], help="default: mnist with --data, else digits")
    add("--data", type=Path, metavar="DIR", help=f"the folder of MNIST's files (default: {mnist.DEFAULT_FOLDER})")
    add("--mirror", default=os.environ.get("MNIST_MIRROR") or mnist.DEFAULT_MIRROR, help="URL to fetch MNIST from")
    add("--epochs", type=positive, help="default: 10 for digits, 3 for mnist")
    add("--max-steps", type=positive, help="end after this step, even if epochs remain")
    add("--batch-size", type=positive, help="samples in a step, over all ranks (default: 64, or 8 a rank if more)")
    add("--lr", type=float, default=0.05, help="the peak learning rate (default: 0.05)")
    add("--seed", type=job.whole_number(0, 2**32 - 1), default=0, help="default: 0")
    add("--checkpoint-every", type=positive, default=100, metavar="STEPS", help="default: 100")
    options = parser.parse_args(arguments)

    if options.dataset == "digits" and options.data:
        parser.error("--data is a folder of MNIST files: drop it, or drop --dataset digits")
    if not 0 < options.lr < math.inf:
        parser.error(f"--lr must be above 0, not {options.lr}")
    try:
        options.log_every = job.whole_number(0)(os.environ.get("LOG_EVERY") or "50")
    except argparse.ArgumentTypeError as error:
        parser.error(f"LOG_EVERY: {error}")
    options.dataset = options.dataset or ("mnist" if options.data else "digits")
    options.data = (options.data or mnist.DEFAULT_FOLDER).expanduser()
    options.epochs = options.epochs or (10 if options.dataset == "digits" else 3)
    return options


def choose_batch_size(wanted: int | None, ranks: int, samples: int) -> int:
    size = wanted or min(samples, max(64, 8 * ranks))
    if size < 2 * ranks:
        raise PayloadError(
            f"a batch of {size} is too small for {ranks} ranks: they share it, and batch normalization needs two "
            f"samples on each. Pass --batch-size {2 * ranks} or more, or use fewer ranks."
        )
    if size > samples:
        raise PayloadError(f"--batch-size {size} is more than the {samples} training samples. Lower it.")
    return size


def main() -> int:
    options = parse_options()
    output = job.output_folder("classifier")
    with job.join_group(options.device) as group:
        job.share_cores(group, at_most=CNN_THREADS if options.model == "cnn" else None)
        data = datasets.load(group, options.dataset, options.data, options.mirror)
        plan = Plan(
            epochs=options.epochs,
            max_steps=options.max_steps,
            batch_size=choose_batch_size(options.batch_size, group.size, len(data.train)),
            lr=options.lr,
            seed=options.seed,
            checkpoint_every=options.checkpoint_every,
            log_every=options.log_every,
        )
        group.log(
            f"{options.model} on {options.dataset}: {len(data.train)} samples to train, {len(data.validation)} held "
            f"out; world size {group.size}, batch {plan.batch_size}, {group.device}, threads {torch.get_num_threads()}"
        )

        torch.manual_seed(options.seed)
        torch.backends.cudnn.deterministic = True
        model = models.build(options.model, *data.train.images.shape[-2:])
        checkpoints = Checkpoints(group, output / "checkpoints", options.model, options.dataset, data.sha256)
        trainer = Trainer(group, model, data, plan, checkpoints)
        if not trainer.train():
            job.say(f"rank {group.rank} stopped by SIGTERM at step {trainer.progress.step}")
            return STOPPED

        loss, accuracy = trainer.validate()
        metrics = {
            "accuracy": accuracy,
            "loss": loss,
            "steps": trainer.progress.step,
            "worldSize": group.size,
            "samplesPerSecond": round(trainer.progress.samples / trainer.progress.seconds, 1),
            "weightsSha256": weights.verify_equal(group, model),
            "model": options.model,
            "dataset": options.dataset,
            "validationSamples": len(data.validation),
            "resumedFromStep": trainer.first_step,
        }
        job.write_metrics(group, output, metrics)
        group.log(f"finished at step {trainer.progress.step}: accuracy {accuracy:.4f}, loss {loss:.4f}")
    return 0


if __name__ == "__main__":
    job.run(main)
