"""Packs node/ into the one small program that does all of trainup's work on a host."""

import base64
import io
import threading
import zipfile
from functools import cache
from pathlib import Path

_SOURCE = Path(__file__).parent.parent / "node"
_PACKAGE = "trainup_node"
_PACKING = threading.Lock()
_MAIN = f"""\
import sys
import zipimport

if sys.version_info < (3, 8):
    sys.exit("it is Python %d.%d" % sys.version_info[:2])


class Importer(zipimport.zipimporter):
    # Python's own compiles a module once more, just to tell its file's name.
    def get_filename(self, name):
        ending = "/__init__.py" if self.is_package(name) else ".py"
        return self.archive + "/" + self.prefix + name.rpartition(".")[2] + ending


sys.path_hooks.insert(0, Importer)
from {_PACKAGE}.provision.verbs import main

main()
"""


def program() -> str:
    """A zip that Python can run, in base64. The same sources give the same text."""
    # All hosts' threads ask at once.
    with _PACKING:
        return base64.b64encode(_packed()).decode()


@cache
def _packed() -> bytes:
    sources = [*_SOURCE.rglob("*.py"), *_SOURCE.rglob("*.sh")]
    files = {f"{_PACKAGE}/{path.relative_to(_SOURCE).as_posix()}": path.read_bytes() for path in sources}
    files["__main__.py"] = _MAIN.encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, data in sorted(files.items()):
            packed.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return archive.getvalue()
