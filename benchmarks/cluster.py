"""The lab's one-node cluster has Trainer installed and the image pulled. By hand, a TrainJob on the stock
`torch-distributed` runtime takes the code from a ConfigMap that is there already. Deleting it is not timed."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from tests.lab import scenarios
from tests.lab.kube.node import MIRROR
from tests.support import project_in

from . import by_hand
from .measuring import Bench, UpToTheEnd, seconds
from .table import Row, at_most

NODES = 4


def measure(bench: Bench) -> Iterator[Row]:
    with scenarios.start("trainer") as lab:
        jobs = {"sum": {**by_hand.ALLREDUCE, "nodes": NODES, "image": lab.image}}
        with project_in(lab, bench.folder, "cluster", jobs, target={"kind": "kubernetes", "trainer": {}}) as project:
            project.add_payloads()
            project.up()
            project.run("kubectl", "create", "configmap", "code", "--from-file=payloads")
            names = (f"by-hand-{number}" for number in count())

            def with_kubectl() -> float:
                name = next(names)
                manifest = project.write("trainjob.json", json.dumps(_train_job(name, f"{MIRROR}/{lab.image}")))
                apply = ["kubectl", "apply", "--filename", str(manifest)]
                wait = ["kubectl", "wait", "--for=condition=Complete", f"trainjob/{name}", "--timeout=300s"]
                taken = seconds(lambda: (project.run(*apply), project.run(*wait)))
                pods = f"--selector=jobset.sigs.k8s.io/jobset-name={name}"
                by_hand.assert_all_reduced(project.run("kubectl", "logs", pods), NODES)
                project.run("kubectl", "delete", f"trainjob/{name}")
                return taken

            up = UpToTheEnd(project, "sum")
            ours, typed = bench.compare(up, with_kubectl)
            title = f"`up` to a finished all-reduce, {NODES} nodes, Kubernetes"
            yield at_most(1.25, title, ours, "`kubectl apply` and `wait`", typed).profiled(up.profile())


def _train_job(name: str, image: str) -> dict[str, Any]:
    code = {
        "volumes": [{"name": "code", "configMap": {"name": "code"}}],
        "containers": [{"name": "node", "volumeMounts": [{"name": "code", "mountPath": "/code"}]}],
    }
    trainer = {"image": image, "command": ["torchrun", "/code/allreduce.py"], "numNodes": NODES, "numProcPerNode": 1}
    return {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainJob",
        "metadata": {"name": name},
        "spec": {
            "runtimeRef": {"name": "torch-distributed"},
            "trainer": trainer,
            "podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": code}],
        },
    }
