"""An image in a loaded bundle's OCI layout, on its way into a registry or into a host's Docker."""

import json
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..folders import scratch
from ..node.provision.files import CHUNK
from ..node.provision.images import content_digest
from ..offline import LoadedBundle
from ..spec.problems import refusal
from .builds import NO_REGISTRY
from .crane import Crane, Progress
from .references import in_full, parse


@dataclass(frozen=True)
class BundledImage:
    source: str
    layout: Path
    descriptor: Mapping[str, Any] = field(hash=False)

    @classmethod
    def find(cls, bundle: LoadedBundle | None, image: str) -> "BundledImage | None":
        """`image` is as published, before any mirror."""
        if not bundle or not (descriptor := bundle.images.get(in_full(image))):
            return None
        return cls(in_full(image), bundle.folder / "images", descriptor)

    @property
    def digest(self) -> str:
        return str(self.descriptor["digest"])

    @property
    def local_name(self) -> str:
        """On hosts: a name of its own, so that no tag of the user's moves."""
        return f"{NO_REGISTRY}/bundled/{parse(self.source).path}:{self.digest.partition(':')[2][:16]}"

    def push(self, crane: Crane, destination: str, progress: Progress = None) -> None:
        """crane pushes a whole layout, so it gets one with this image alone in its index."""
        with scratch() as folder:
            Path(folder, "blobs").symlink_to(self.layout.absolute() / "blobs")
            Path(folder, "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
            Path(folder, "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [self.descriptor]}))
            crane.run(["push", folder, destination], [destination], progress=progress)

    def content(self, architecture: str) -> str:
        """What a host of that architecture will know it by."""
        return content_digest(self._read(self._manifest(architecture)["config"])["rootfs"]["diff_ids"])

    def stream(self, architecture: str) -> Iterator[bytes]:
        """As `docker load` takes it. Docker unpacks compressed layers itself."""
        manifest = self._manifest(architecture)
        config, *layers = (self._blob(each) for each in (manifest["config"], *manifest["layers"]))
        entry = {"Config": config.name, "RepoTags": [self.local_name], "Layers": [each.name for each in layers]}
        listing = json.dumps([entry]).encode()
        yield from _member("manifest.json", len(listing), iter([listing]))
        for blob in dict.fromkeys([config, *layers]):
            with blob.open("rb") as file:
                yield from _member(blob.name, blob.stat().st_size, iter(lambda: file.read(CHUNK), b""))
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _manifest(self, architecture: str) -> Any:
        found = self._read(self.descriptor)
        while "manifests" in found:
            wanted = {"os": "linux", "architecture": architecture}.items()
            fitting = [each for each in found["manifests"] if wanted <= each.get("platform", {}).items()]
            if not fitting:
                raise refusal("", f"{self.source} is not published for linux/{architecture}.", "Use another image.")
            found = self._read(fitting[0])
        return found

    def _blob(self, descriptor: Mapping[str, Any]) -> Path:
        algorithm, _, digest = str(descriptor["digest"]).partition(":")
        path = self.layout / "blobs" / algorithm / digest
        if not (algorithm + digest).isalnum() or not path.is_file():
            raise refusal("", f"A part of {self.source} is gone from {self.layout}.", "Load the bundle again.")
        return path

    def _read(self, descriptor: Mapping[str, Any]) -> Any:
        return json.loads(self._blob(descriptor).read_bytes())


def _member(name: str, size: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size = size
    yield header.tobuf(tarfile.PAX_FORMAT)
    yield from chunks
    yield bytes(-size % tarfile.BLOCKSIZE)
