"""MNIST's IDX files: finding, fetching and reading them."""

from __future__ import annotations

import gzip
import hashlib
import http.client
import io
import math
import os
import struct
import urllib.request
import uuid
import zlib
from pathlib import Path

import torch
from job import Group, PayloadError, say

DEFAULT_FOLDER = Path("~/.cache/trainup/mnist")
DEFAULT_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist"
TRAIN = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte")
TEST = ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
# Of the unpacked files, so that a mirror that compressed them again is good too.
SHA256 = {
    TRAIN[0]: "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    TRAIN[1]: "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    TEST[0]: "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    TEST[1]: "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
MAX_DOWNLOAD_BYTES = 64 * 2**20  # the largest file has 45 MiB unpacked
MAX_FILE_BYTES = 2**30
TIMEOUT_SECONDS = 30


def find(folder: Path) -> dict[str, Path]:
    """The files that are there, by their official names. torchvision keeps them in MNIST/raw."""
    for place in (folder, folder / "MNIST" / "raw"):
        found = {
            name: place / (spelling + suffix)
            for name in SHA256
            for spelling in (name.replace("-idx", ".idx"), name)
            for suffix in (".gz", "")
            if (place / (spelling + suffix)).is_file()
        }
        if found:
            return found
    return {}


def is_usable(folder: Path) -> bool:
    return set(find(folder)) in ({*TRAIN, *TEST}, {*TEST})


def provide(group: Group, folder: Path, mirror: str) -> None:
    """Have the files on every rank. Ranks take turns, so a folder is filled once, shared or not, with no file lock."""
    with group.together():
        usable = is_usable(folder)
    lacking = [rank for rank, theirs in enumerate(group.gather(usable)) if not theirs]
    for rank in lacking:
        with group.together():
            if rank == group.rank and not is_usable(folder):
                fetch(folder, mirror)


def fetch(folder: Path, mirror: str) -> None:
    found = find(folder)
    # The training pair comes first: an interrupted download must not look like a folder of only the test pair.
    missing = [name for name in (*TRAIN, *TEST) if name not in found]
    for name, path in found.items():
        if hashlib.sha256(read(path)).hexdigest() != SHA256[name]:
            raise PayloadError(
                f"{path} is not the official file, so official ones may not fit it. "
                f"Add your own {', '.join(missing)}, or pass an empty folder as --data."
            )
        folder = path.parent
    for name in missing:
        target = folder / f"{name}.gz"
        partial = folder / f"{name}.{uuid.uuid4().hex}.part"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with partial.open("xb") as file:
                file.write(download(mirror, name))
                file.flush()
                os.fsync(file.fileno())
            if not target.exists():  # another job may have been faster
                partial.rename(target)
        except OSError as error:
            raise PayloadError(f"cannot store MNIST in {folder}: {error}. Pass a writable folder as --data.") from error
        finally:
            if partial.exists():
                partial.unlink()


def download(mirror: str, name: str) -> bytes:
    url = f"{mirror.rstrip('/')}/{name}.gz"
    remedy = "Name another source with --mirror or MNIST_MIRROR, or copy the files into the --data folder."
    if "@" in mirror.partition("://")[2].partition("/")[0]:
        raise PayloadError(f"a mirror's URL cannot hold a user name or password. {remedy}")
    say(f"fetching {url}")
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            packed: bytes = response.read(MAX_DOWNLOAD_BYTES)
        digest = hashlib.sha256(unpack(packed, MAX_DOWNLOAD_BYTES)).hexdigest()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise PayloadError(f"cannot fetch {url}: {error}. {remedy}") from error
    if digest != SHA256[name]:
        raise PayloadError(f"{url} has the wrong checksum: SHA-256 {digest} unpacked, not {SHA256[name]}. {remedy}")
    return packed


def unpack(data: bytes, limit: int) -> bytes:
    # The content decides, since browsers unpack a file and keep its .gz name.
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"damaged gzip data ({error})") from error
    if len(data) > limit:
        raise ValueError(f"more than the limit of {limit // 2**20} MiB")
    return data


def read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return unpack(file.read(min(path.stat().st_size, MAX_FILE_BYTES + 1)), MAX_FILE_BYTES)
    except ValueError as error:
        raise PayloadError(f"cannot read {path}: {error}. Replace the file.") from error


def read_idx(path: Path, dimensions: int) -> torch.Tensor:
    data = read(path)
    header = struct.Struct(f">4s{dimensions}I")
    if len(data) < header.size or data[:4] != bytes([0, 0, 8, dimensions]):
        raise PayloadError(f"{path} is not an IDX file of bytes in {dimensions} dimensions. Replace the file.")
    shape = header.unpack_from(data)[1:]
    length = len(data) - header.size
    if length == 0 or length != math.prod(shape):
        raise PayloadError(f"{path} announces the shape {shape} but holds {length} values. Replace the file.")
    return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header.size).view(shape)
