"""What a running lab offers, and which package starts each scenario."""

import importlib
import json
import os
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from . import packages
from .sandbox import SYSTEM_PATH, Sandbox, require_root

# Each package has `start(scenario)`, a context manager that gives a Lab.
PACKAGES = {"trainer": "kube", "operator": "kube", "cpu-hosts": "hosts", "containers": "hosts", "swarm": "swarm"}


@dataclass
class Lab:
    sandbox: Sandbox
    """Where the user's commands run."""
    config: dict
    """The `config:` map of a stack file for this lab, with no jobs."""
    image: str
    """A torch image that the lab serves."""
    path: list[Path] = field(default_factory=list)
    """Folders with Pulumi's plugins and other programs for the user."""
    env: dict[str, str] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        """Our own environment, with what a command in the lab needs on top."""
        config = self.sandbox.folder / "lab-config.json"
        config.write_text(json.dumps(self.config, indent=2))
        path = [Path(sys.executable).parent, *self.path, os.environ.get("PATH"), SYSTEM_PATH, packages.tools()]
        return {
            **os.environ,
            "PATH": os.pathsep.join(str(folder) for folder in path if folder),
            "LAB_CONFIG": str(config),
            "LAB_IMAGE": self.image,
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PULUMI_IGNORE_AMBIENT_PLUGINS": "false",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            **self.env,
        }


def start(scenario: str) -> AbstractContextManager[Lab]:
    require_root()
    return importlib.import_module(f"{__package__}.{PACKAGES[scenario]}").start(scenario)
