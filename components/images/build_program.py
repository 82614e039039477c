"""The Pulumi program of one build, and the only user of pulumi-docker. build_stack.py runs it."""

import json
from pathlib import Path

import pulumi
import pulumi_docker as docker


def main() -> None:
    request = json.loads(Path("request.json").read_text())
    provider = docker.Provider("engine", host=request["host"])
    docker.Image(
        "image",
        image_name=request["name"],
        skip_push=not request["push"],
        build=docker.DockerBuildArgs(
            context=request["context"],
            dockerfile=request["dockerfile"],
            args=request["args"],
            target=request["target"],
            platform=request["platform"],
            builder_version=docker.BuilderVersion.BUILDER_BUILD_KIT,
            # So that the steps reach whatever mirrors the machine does.
            network="host",
        ),
        opts=pulumi.ResourceOptions(provider=provider),
    )
