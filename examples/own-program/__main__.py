"""Makes a data set, fits a line to it once for each learning rate, and exports the best rate."""

import pulumi

import trainup

target = trainup.TrainingTarget("target", trainup.TrainingTargetArgs(volumes={"data": {"mount": "/data"}}))


def job(name: str, arguments: str, depends_on: list[pulumi.Resource]) -> trainup.TrainingJob:
    settings = {"command": f"python3 line.py {arguments}", "code": "jobs", "wait": "finished"}
    options = pulumi.ResourceOptions(depends_on=depends_on)
    return trainup.TrainingJob(name, trainup.TrainingJobArgs(target, settings), options)


POINTS = "${volumes.data}/points.json"
points = job("points", f"make {POINTS}", [])
fits = {rate: job(f"fit-{rate}", f"fit {POINTS} {rate}", [points]) for rate in ("0.01", "0.5")}


def best(metrics: dict) -> str | None:
    losses = {rate: each["loss"] for rate, each in metrics.items() if "loss" in each}
    return min(losses, key=losses.get, default=None)


pulumi.export("bestRate", pulumi.Output.all(**{rate: fit.metrics for rate, fit in fits.items()}).apply(best))
pulumi.export("runs", target.runs)
