"""The Pulumi program of one build, and the only user of pulumi-docker. build_stack.py runs it."""

import json
import os
from pathlib import Path

import pulumi
import pulumi_docker as docker

from .build_environment import PROXIES


def main() -> None:
    host, name, skip_push, arguments = json.loads(Path("request.json").read_text())
    arguments["args"] |= {key: pulumi.Output.secret(url) for key, url in json.loads(os.environ[PROXIES]).items()}
    # The host's network, so that the steps reach whatever mirrors the machine does.
    build = docker.DockerBuildArgs(**arguments, builder_version=docker.BuilderVersion.BUILDER_BUILD_KIT, network="host")
    options = pulumi.ResourceOptions(provider=docker.Provider("engine", host=host))
    docker.Image("image", image_name=name, skip_push=skip_push, build=build, opts=options)
