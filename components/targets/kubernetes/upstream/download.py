"""Downloads a release's sources, verifies them, and builds its manifest with kubectl."""

import hashlib
import http.client
import io
import re
import tarfile
import tempfile
import urllib.request
import zlib
from pathlib import Path
from urllib.parse import urlsplit

from .. import kubectl
from ..errors import KubernetesError
from .releases import Manifest, Source

MAX_BYTES = 128 << 20
TIMEOUT_SECONDS = 60
_JOBSET_RELEASE_FILE = re.compile(rb"https://github\.com/kubernetes-sigs/jobset/releases/\S+")


def build(manifest: Manifest, proxy: str | None) -> bytes:
    if manifest.overlay is None:
        url = _through(proxy, manifest.source.file_url)
        content = _get(url, manifest)
        _verify(url, hashlib.sha256(content).hexdigest(), manifest.source)
        return content
    files = _folder(manifest.source, proxy, manifest)
    if manifest.jobset:
        # Left alone, kustomize would fetch JobSet itself: past the proxy, and unverified.
        files |= {f"jobset/{path}": content for path, content in _folder(manifest.jobset, proxy, manifest).items()}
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


def _folder(source: Source, proxy: str | None, manifest: Manifest) -> dict[str, bytes]:
    url = _through(proxy, source.archive_url)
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


def _through(proxy: str | None, url: str) -> str:
    return f"{proxy.rstrip('/')}/{url}" if proxy else url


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
