"""Gives a release's objects: from a folder, from the cache, or from upstream's verified sources."""

import hashlib
import http.client
import io
import os
import re
import tarfile
import tempfile
import urllib.request
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from .... import folders
from ....offline import LoadedBundle
from ....text import LOADER
from .. import kubectl
from ..kubectl import KubernetesError
from ..objects import Object, containers, dig
from .releases import Manifest, Source

FOLDER_VARIABLE = "TRAINUP_MANIFESTS"
MAX_BYTES = 128 << 20
TIMEOUT_SECONDS = 60
_JOBSET_RELEASE_FILE = re.compile(rb"https://github\.com/kubernetes-sigs/jobset/releases/\S+")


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
        with suppress(OSError):
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest().encode() == checksum.read_bytes():
                return content
        content = _download(manifest, self.proxy)
        # A file that is half written fails its checksum, and is fetched again.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        checksum.write_text(hashlib.sha256(content).hexdigest())
        return content


def cache_folder() -> Path:
    return folders.cache_folder() / "manifests"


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
    if not all(dig(each, "metadata", "name") and {"apiVersion", "kind"} <= each.keys() for each in objects):
        raise refuse("holds something that is not a Kubernetes object")
    images = [container.get("image", "") for each in objects for container in containers(each)]
    if not any(image.endswith(manifest.telltale) for image in images):
        raise refuse(f"is not that release: it has no image {manifest.telltale.lstrip('/')}")
    return objects


def _download(manifest: Manifest, proxy: str | None) -> bytes:
    if manifest.overlay is None:
        url = manifest.source.url(proxy, as_archive=False)
        content = _get(url, manifest)
        _verify(url, hashlib.sha256(content).hexdigest(), manifest.source)
        return content
    files = _archived(manifest.source, proxy, manifest)
    if manifest.jobset:
        # Left alone, kustomize would fetch JobSet itself: past the proxy, and unverified.
        files |= {f"jobset/{path}": content for path, content in _archived(manifest.jobset, proxy, manifest).items()}
        pointer = "manifests/third-party/jobset/kustomization.yaml"
        files[pointer] = _JOBSET_RELEASE_FILE.sub(b"../../../jobset/config/default", files[pointer])
    with tempfile.TemporaryDirectory(prefix="trainup-") as folder:
        for path, content in files.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(content)
        return kubectl.run(["kustomize", str(Path(folder, manifest.overlay))])


def folder_digest(files: dict[str, bytes]) -> str:
    lines = (f"{hashlib.sha256(files[path]).hexdigest()}  {path}\n" for path in sorted(files))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _archived(source: Source, proxy: str | None, manifest: Manifest) -> dict[str, bytes]:
    url = source.url(proxy, as_archive=True)
    files: dict[str, bytes] = {}
    room = MAX_BYTES
    try:
        with tarfile.open(fileobj=io.BytesIO(_get(url, manifest)), mode="r:gz") as archive:
            for entry in archive:
                path = entry.name.partition("/")[2]
                if (room := room - entry.size) < 0:
                    break
                if entry.isfile() and path.startswith(f"{source.path}/"):
                    files[path] = (archive.extractfile(entry) or io.BytesIO()).read()
    except (tarfile.TarError, EOFError, OSError, zlib.error):
        files = {}
    # Nothing is written before this, so only the pinned paths ever reach the disk.
    _verify(url, folder_digest(files), source)
    return files


def _get(url: str, manifest: Manifest) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return bytes(response.read(MAX_BYTES))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise KubernetesError(
            "target.manifests",
            f"cannot download {url}: {getattr(error, 'reason', error)}.",
            f"If {urlsplit(url).hostname} is out of reach, set manifests.proxy to a GitHub proxy "
            f"prefix, or manifests.folder to a folder that holds {manifest.file_name}.",
        ) from None


def _verify(url: str, digest: str, source: Source) -> None:
    if digest != source.sha256:
        raise KubernetesError(
            "target.manifests",
            f"{url} is not what {source.repository} published, so nothing of it was used.",
            "The download was cut short or altered. Try again, or use another proxy.",
        )
