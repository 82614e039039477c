"""Fit a line with DeepSpeed's ZeRO optimizer. Start it with `launcher: deepspeed`, or with torchrun."""

from __future__ import annotations

import importlib
import json

import job
import torch

STEPS = 200
WEIGHTS = (2.0, -3.0, 0.5, 1.0)


def main() -> int:
    job.argument_parser(__doc__).parse_args()
    deepspeed = importlib.import_module("deepspeed")
    # On CPUs DeepSpeed would first compile a shortcut between a machine's ranks, and few images have a compiler.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    model = torch.nn.Linear(len(WEIGHTS), 1, bias=False)
    settings = {"train_micro_batch_size_per_gpu": 32, "zero_optimization": {"stage": 1}, "steps_per_print": STEPS}
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=settings)

    torch.manual_seed(engine.global_rank)
    truth = torch.tensor(WEIGHTS, device=engine.device)
    for _ in range(STEPS):
        inputs = torch.randn(32, len(WEIGHTS), device=engine.device)
        engine.backward(torch.nn.functional.mse_loss(engine(inputs).squeeze(1), inputs @ truth))
        engine.step()

    error = float((model.weight.detach().flatten() - truth).abs().max())
    job.say(f"rank {engine.global_rank} of {engine.world_size}: the weights are off by at most {error:.4f}")
    if engine.global_rank == 0:
        folder = job.output_folder("deepspeed")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "metrics.json").write_text(json.dumps({"worldSize": engine.world_size, "error": error}))
    return 0


if __name__ == "__main__":
    job.run(main)
