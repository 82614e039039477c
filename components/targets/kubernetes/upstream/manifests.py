"""Gives a release's objects: from a folder, from the cache, or from upstream."""

import hashlib
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from .... import folders
from ....offline import LoadedBundle
from ....text import LOADER
from ..errors import KubernetesError
from ..objects import Object, containers
from . import download
from .releases import Manifest

FOLDER_VARIABLE = "TRAINUP_MANIFESTS"


@dataclass(frozen=True)
class ManifestStore:
    folder: Path | None = None
    proxy: str | None = None
    bundle: LoadedBundle | None = None
    _parsed: dict[Manifest, list[Object]] = field(default_factory=dict, init=False, compare=False, repr=False)

    def objects(self, manifest: Manifest) -> list[Object]:
        """All callers get the same objects, and so must copy one to change it."""
        if manifest not in self._parsed:
            file = self._file(manifest)
            self._parsed[manifest] = _from_folder(file, manifest) if file else _parse(self._cached(manifest))
        return self._parsed[manifest]

    def content(self, manifest: Manifest) -> bytes:
        if file := self._file(manifest):
            _from_folder(file, manifest)
            return file.read_bytes()
        return self._cached(manifest)

    def _file(self, manifest: Manifest) -> Path | None:
        """The folder that the settings name may have stayed behind where the bundle was made."""
        folder = self.folder or os.environ.get(FOLDER_VARIABLE)
        own = Path(folder).expanduser() / manifest.file_name if folder else None
        bundled = self.bundle.manifest(manifest.file_name) if self.bundle else None
        return own if own and own.exists() else bundled or own

    def _cached(self, manifest: Manifest) -> bytes:
        path = cache_folder() / manifest.file_name
        checksum = path.with_suffix(".sha256")
        try:
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest().encode() == checksum.read_bytes():
                return content
        except OSError:
            pass
        content = download.build(manifest, self.proxy)
        _write(path, content)
        _write(checksum, hashlib.sha256(content).hexdigest().encode())
        return content


def cache_folder() -> Path:
    return folders.cache_folder() / "manifests"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)


def _parse(content: bytes) -> list[Object]:
    return [document for document in yaml.load_all(content, LOADER) if document]


def _from_folder(path: Path, manifest: Manifest) -> list[Object]:
    def refuse(reason: str) -> KubernetesError:
        remedy = f"Copy it from {cache_folder()} on a machine where `trainup render` has run."
        if (named := os.environ.get(FOLDER_VARIABLE)) and Path(named).expanduser() == path.parent:
            remedy += f" {FOLDER_VARIABLE} names this folder; unset it to download the manifests."
        return KubernetesError("target.manifests.folder", f"{path} {reason}.", remedy)

    try:
        objects = _parse(path.read_bytes())
    except OSError as error:
        raise refuse(f"cannot be read: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise refuse(f"is not YAML: {' '.join(str(error).split())}") from None
    if not all(_is_object(each) for each in objects):
        raise refuse("holds something that is not a Kubernetes object")
    images = [container.get("image", "") for each in objects for container in containers(each)]
    if not any(image.endswith(manifest.telltale) for image in images):
        raise refuse(f"is not that release: it has no image {manifest.telltale.lstrip('/')}")
    return objects


def _is_object(document: object) -> bool:
    return (
        isinstance(document, dict)
        and {"apiVersion", "kind"} <= document.keys()
        and isinstance(document.get("metadata"), dict)
        and "name" in document["metadata"]
    )
