"""The official Kubeflow SDK, in an environment of its own."""

import json
import sys

from .. import packages
from ..cache import cached

VERSION = "0.5.0"
_LIST = """
import json, sys
from kubeflow.trainer import KubernetesBackendConfig, TrainerClient

client = TrainerClient(KubernetesBackendConfig(namespace=sys.argv[1]))
jobs = {job.name: [job.status, job.num_nodes] for job in client.list_jobs()}
print(json.dumps({"runtimes": [runtime.name for runtime in client.list_runtimes()], "jobs": jobs}))
"""


def listing(lab, namespace):
    def install(folder):
        packages.run([sys.executable, "-m", "venv", folder])
        packages.run([folder / "bin/pip", "install", "--quiet", f"kubeflow=={VERSION}"])

    python = cached("kubeflow-sdk", install, f"{VERSION} {sys.version}") / "bin/python"
    return json.loads(lab.sandbox.run([python, "-c", _LIST, namespace], env={"KUBECONFIG": str(lab.node.kubeconfig)}))
