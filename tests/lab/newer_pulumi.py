"""Builds a recent Pulumi CLI from its Go modules, once per machine.

`python -m tests.lab.newer_pulumi` prints its path. Tests run under it when PULUMI_TRAINUP_CLI names that path.
"""

import os
import shutil
from pathlib import Path

from trainup.project import toolchain

from .cache import cached
from .kube import go_programs

VERSION = "3.277.0"
_CLI, _SDK = "github.com/pulumi/pulumi/pkg/v3", "github.com/pulumi/pulumi/sdk/v3"
# Pulumi's Python host is a module of its own, which is not to be had. This asks the library in which it chooses.
_CHOOSER = f"""package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"{_SDK}/go/common/workspace"
	"{_SDK}/python/toolchain"
)

func main() {{
	folder := os.Args[1]
	project, err := workspace.LoadProject(folder + "/Pulumi.yaml")
	check(err)
	options := toolchain.PythonOptions{{Root: folder, ProgramDir: folder}}
	options.Virtualenv, _ = project.Runtime.Options()["virtualenv"].(string)
	if project.Runtime.Options()["toolchain"] == "pip" {{
		options.Toolchain = toolchain.Pip
	}}
	chosen, err := toolchain.ResolveToolchain(options)
	check(err)
	command, err := chosen.Command(context.Background())
	check(err)
	fmt.Println(command.Path)
}}

func check(err error) {{
	if err != nil {{
		log.Fatal(err)
	}}
}}
"""
go_programs.PROGRAMS |= {
    "pulumi": go_programs.Program(
        _CLI, f"v{VERSION}", f"{_CLI}/cmd/pulumi", link_flags=f"-X {_SDK}/go/common/version.Version={VERSION}"
    ),
    "python-chooser": go_programs.Program(_SDK, f"v{VERSION}", ".", main=_CHOOSER),
}


def cli() -> Path:
    """Beside it lies the Python host of the Pulumi that the virtualenv has."""

    def assemble(folder: Path) -> None:
        folder.mkdir()
        os.link(go_programs.binary("pulumi"), folder / "pulumi")
        for program in toolchain.of_wrapper().resolve().parent.glob("pulumi-*python*"):
            shutil.copy(program, folder)

    return cached(f"pulumi-{VERSION}", assemble) / "pulumi"


def python_chooser() -> Path:
    """A program that is given a project's folder, and prints the Python with which Pulumi would run it."""
    return go_programs.binary("python-chooser")


if __name__ == "__main__":
    print(cli())
