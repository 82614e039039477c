"""The small program inside each bundle that loads it where there is nothing but Python."""

import argparse
import sys
import zipfile
from pathlib import Path

from ..spec.problems import Refusal
from .loading import load

_PACKAGES = ("", "bundle/", "project/", "spec/")
_MODULES = (
    *("cache", "locks", "programs", "offline", "project/toolchain", "spec/problems"),
    *(f"bundle/{name}" for name in ("archive", "loader", "loading", "platforms", "progress", "scratch", "tools")),
)
_MAIN = """\
import sys

if sys.version_info < (3, 11):
    sys.exit("trainup needs Python 3.11 or newer, and this is %d.%d." % sys.version_info[:2])
from trainup_loader.bundle.loader import main

main()
"""


def write(path: Path) -> None:
    library = Path(__file__).parents[1]
    files = {f"trainup_loader/{package}__init__.py": b"" for package in _PACKAGES}
    files |= {f"trainup_loader/{name}.py": (library / f"{name}.py").read_bytes() for name in _MODULES}
    with zipfile.ZipFile(path, "w") as program:
        for name, content in {**files, "__main__.py": _MAIN.encode()}.items():
            program.writestr(zipfile.ZipInfo(name), content)


def main() -> None:
    parser = argparse.ArgumentParser(description="Verify a trainup bundle, and set up its project with no network.")
    parser.add_argument("file", metavar="FILE", type=Path, help="the bundle")
    parser.add_argument("folder", metavar="DIR", type=Path, help="the project's folder; it is made if need be")
    arguments = parser.parse_args()
    try:
        load(arguments.file, arguments.folder)
    except Refusal as refused:
        print(refused, file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
