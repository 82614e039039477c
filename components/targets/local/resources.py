"""The resources of `local`."""

from collections.abc import Mapping

import pulumi
from pulumi.dynamic import Resource

from .provider import ExecutionProvider, VolumeProvider


class Execution(Resource, module="trainup", name="LocalExecution"):
    def __init__(self, job: str, root: str, run_id: str, execution: int, opts: pulumi.ResourceOptions) -> None:
        inputs = {"root": root, "job": job, "runId": run_id, "execution": execution}
        super().__init__(ExecutionProvider(), job, inputs, opts)


class Volume(Resource, module="trainup", name="LocalVolume"):
    def __init__(self, name: str, root: str, files: Mapping[str, str], opts: pulumi.ResourceOptions) -> None:
        copies = [{"to": place, "from": source} for place, source in sorted(files.items())]
        super().__init__(VolumeProvider(), name, {"root": root, "name": name, "files": copies}, opts)
