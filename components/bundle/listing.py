"""What a bundle holds, for people and for programs."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from .archive import LOADER, Archive
from .progress import size

_HEADINGS = {
    "programs": "Programs",
    "plugins": "Plugins",
    "wheels/trainup": "trainup's wheels",
    "manifests": "Manifests",
    "packages": "The hosts' packages",
    "wheels/hosts": "The hosts' wheels",
    "built": "Built images",
    "project": "The project",
}


def as_data(archive: Archive) -> dict[str, Any]:
    return {"checksum": archive.checksum, "size": archive.size, **archive.index}


def summary(archive: Archive) -> Iterator[str]:
    index, platform = archive.index, archive.index["platform"]
    yield f"The stack {index['stack']} of {index['project']}: {len(archive.files):,} files, {size(archive.size)}"
    yield f"Made {index['created']} by trainup {index['trainup']}, in format {index['format']}"
    hosts = f"; hosts with {', '.join(index['hosts'])}" if index["hosts"] else ""
    yield f"For {platform['system']} on {platform['machine']} with Python {platform['python']}{hosts}"
    yield f"Checksum: {archive.checksum}"
    yield from (f"- {note}" for note in index["notes"])


def details(archive: Archive) -> Iterator[str]:
    sizes: Counter[str] = Counter()
    for top, heading in _HEADINGS.items():
        inside = {name: entry["size"] for name, entry in archive.files.items() if name.startswith(f"{top}/")}
        sizes.update(inside)
        if inside:
            yield f"\n{heading}, {size(sum(inside.values()))}"
            yield from (f"  {size(count):>10}  {name.removeprefix(f'{top}/')}" for name, count in inside.items())
    if rest := [entry["size"] for name, entry in archive.files.items() if name not in sizes and name != LOADER]:
        yield f"\nImages, {size(sum(rest))}"
        yield from (f"  {name}  {image['digest']}" for name, image in archive.index["images"].items())
