"""Images for the launchers that start their ranks over SSH."""

import io
import tarfile

from .. import packages, registry
from ..swarm import programs

PDSH = "team/deepspeed:lab"
"""torch, DeepSpeed, pdsh and OpenSSH."""
OPEN_MPI_5, HOROVOD = "team/openmpi:lab", "team/horovod:lab"
_ACCOUNTS = (
    b"root:x:0:0::/root:/bin/sh\nsshd:x:100:65534::/run/sshd:/bin/false\nmpiuser:x:1000:1000::/home/mpiuser:/bin/sh\n"
)


def stock(images: registry.Registry) -> None:
    """Kubeflow's DeepSpeed image gets a stand-in that has Open MPI 4, the user mpiuser and no pdsh, as that one has."""
    torch, mpi = packages.torch_env(), packages.conda("openmpi4", "python=3.11", "openmpi=4.1", "mpi4py")
    layers = [registry.busybox_layer(), registry.torch_layer(), programs.ssh_layer(), programs.deepspeed_layer()]
    images.add(PDSH, layers, Env=[f"PATH={torch}/bin:/opt/deepspeed/bin:/usr/bin:/bin", "PYTHONPATH=/opt/deepspeed"])
    env = [
        f"PATH={torch}/bin:/opt/deepspeed/bin:{mpi}/bin:/usr/bin:/bin",
        f"PYTHONPATH=/opt/deepspeed:{mpi}/lib/python3.11/site-packages",
        "HOME=/home/mpiuser",
    ]
    for version in ("v2.1.0", "v2.3.0"):
        images.add(f"kubeflow/trainer/deepspeed-runtime:{version}", [*layers, _kubeflow_layer(mpi)], Env=env)


def lend(images: registry.Registry, name: str, prefix) -> dict:
    """Return a job's settings for an image whose conda environment is mounted. As a layer, that takes minutes."""
    images.add(name, [registry.busybox_layer(), programs.ssh_layer()], Env=[f"PATH={prefix}/bin:/usr/bin:/bin"])
    mount = {"name": "conda", "mountPath": str(prefix), "readOnly": True}
    pod = {
        "volumes": [{"name": "conda", "hostPath": {"path": str(prefix)}}],
        "containers": [{"name": "node", "volumeMounts": [mount]}],
    }
    return {"image": name, "kubernetes": {"podPatch": pod}}


def _kubeflow_layer(mpi):
    def write(path):
        unused = [f"--exclude={each}" for each in ("include", "conda-meta", "*.a", "share/doc", "share/man", "test")]
        packages.run(["tar", "-C", "/", *unused, "-cf", path, mpi.relative_to("/")])
        with tarfile.open(path, "a") as tar:
            home = tarfile.TarInfo("home/mpiuser")
            home.type, home.mode, home.uid = tarfile.DIRTYPE, 0o755, 1000
            tar.addfile(home)
            for name, content in (("etc/passwd", _ACCOUNTS), ("usr/bin/.wh.pdsh", b"")):
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))

    return registry.layer("kubeflow-mpi", write, f"{mpi} {(mpi / 'conda-meta').stat().st_mtime_ns}")
