"""All that a stack's hosts could have to download, whatever they have already."""

from collections.abc import Mapping

from ...node.provision import environments, mount, nvidia
from ...offline import Needs
from ...runs.run import Run
from ..base import Stack


def of(stack: Stack, runs: Mapping[str, Run]) -> Needs:
    target, kinds = stack.settings.target, {volume.kind for volume in stack.settings.volumes.values()}
    in_containers = target.runtime == "docker"
    makes_venvs = not in_containers and not all(host.over(target.defaults).python for host in target.hosts.values())
    packages = [
        *(["docker.io", nvidia.TOOLKIT] if in_containers else []),
        *(["python3-venv"] if makes_venvs else []),
        *(["samba"] if "samba" in kinds else []),
        *(mount.packages_for("smb") if kinds & {"samba", "smb"} else []),
        *(mount.packages_for("nfs") if "nfs" in kinds else []),
    ]
    requirements = {name: environments.with_torch(run.requirements) for name, run in runs.items() if makes_venvs}
    return Needs(packages=packages, requirements=requirements)
