"""Pulumi's resource plugins on this machine, at the versions of the SDKs that are installed."""

import os
import shutil
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ..programs import output_of
from .files import pulumi_home


@dataclass(frozen=True)
class Plugin:
    name: str
    version: str

    @classmethod
    def named(cls, name: str) -> "Plugin":
        return cls(name, metadata.version(f"pulumi-{name}"))

    @property
    def folder(self) -> Path:
        return pulumi_home() / "plugins" / f"resource-{self.name}-v{self.version}"

    @property
    def install_arguments(self) -> list[str]:
        return ["plugin", "install", "resource", self.name, self.version]

    def install(self, pulumi: str | Path) -> None:
        failure = f"Pulumi's {self.name} plugin could not be downloaded"
        remedy = f"Fetch it elsewhere, and run `pulumi {' '.join(self.install_arguments)} --file FILE`."
        env = {**os.environ, "PULUMI_CONFIG": "{}", "PULUMI_SKIP_UPDATE_CHECK": "true"}
        output_of([pulumi, "--non-interactive", *self.install_arguments], failure, remedy, env=env)

    def find(self) -> Path | None:
        """Its program or its folder. In Pulumi's own order: one on PATH comes before one that is installed."""
        if found := shutil.which(f"pulumi-resource-{self.name}"):
            return Path(found)
        # An installation that was interrupted leaves this mark, and Pulumi then does not use the folder.
        return self.folder if self.folder.is_dir() and not Path(f"{self.folder}.partial").exists() else None
