"""`trainup bundle`. Each command imports what it needs when it runs."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Carry a stack to a site with no network, in one archive.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(metavar="FILE", help="The bundle, such as prod.tar.", readable=False)]
Distributions = Annotated[
    list[str] | None,
    typer.Option("--distribution", "-d", help="The hosts', such as ubuntu-24.04 or debian-12/arm64; or none."),
]


@app.command()
def create(
    file: File,
    stack: Annotated[str | None, typer.Option("--stack", "-s", help="The stack; by default the selected one.")] = None,
    distributions: Distributions = None,
    python: Annotated[str | None, typer.Option(help="The far side's, such as 3.12; by default this one.")] = None,
    upstream: Annotated[bool, typer.Option("--upstream", help="Fetch nothing from the stack's mirrors.")] = False,
    no_nvidia: Annotated[bool, typer.Option("--no-nvidia", help="Leave NVIDIA's container toolkit out.")] = False,
) -> None:
    """Write all that the stack needs into one archive, without its secrets and without reaching its target."""
    from ..bundle import archive, creating
    from ..targets.preparation import prepare
    from . import stacks

    if python and not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", python):
        raise typer.BadParameter("write 3.11 or newer, with two numbers", param_hint="--python")
    project, name = stacks.chosen(stack)
    config = stacks.config_of(project, name, decrypted=("target", "registries", "images"))
    prepared = prepare(project.name, stacks.short(name), project.folder, config)
    options = creating.Options(distributions or (), python, upstream, not no_nvidia)
    print("\n".join(creating.create(file, project, prepared.profile, prepared.runs, options).summary()))
    print(f"\nOn the far side:\n\n    {archive.loading_command(file.name)}")


@app.command()
def load(
    file: File,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="By default the project you are in.")] = None,
) -> None:
    """Verify a bundle, and set up its project so that `pulumi up` downloads nothing."""
    from ..bundle import loading
    from ..project.files import Project

    if not folder:
        if not (project := Project.around(Path.cwd())):
            raise typer.BadParameter("there is no project here, so name a folder for it", param_hint="DIR")
        folder = project.folder
    loading.load(file, folder)


@app.command("list")
def list_(
    file: File,
    verify: Annotated[bool, typer.Option("--verify", help="Read every byte, and check it.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print what a bundle holds."""
    from ..bundle import archive, scratch

    with scratch.ending_cleanly(file):
        bundle = archive.Archive(file)
        if verify:
            bundle.verify()
    if as_json:
        print(json.dumps({"checksum": bundle.checksum, "size": bundle.size, **bundle.index}, indent=2))
    else:
        print("\n".join([*bundle.summary(), *bundle.details()]))
