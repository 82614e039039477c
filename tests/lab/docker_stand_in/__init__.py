"""Stands in for the pulumi-docker plugin, where that is not installed. It really drives dockerd."""

from pathlib import Path

from .. import command_stand_in

PLUGIN = "pulumi-resource-docker"


def install_if_missing(folder: Path) -> None:
    if not command_stand_in.real_plugin_installed(PLUGIN):
        command_stand_in.install(folder, PLUGIN, __name__)
