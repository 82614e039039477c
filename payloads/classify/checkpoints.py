"""Checkpoints that survive a kill at any moment. Only rank 0 touches the folder, so nodes need not share it."""

from __future__ import annotations

import inspect
import io
import os
import re
import uuid
import zipfile
from pathlib import Path
from typing import Any

import torch
from job import Group, PayloadError, say

FORMAT_VERSION = 1
KEEP = 3
NAME = re.compile(r"step-(\d+)\.pt")
# torch before 1.13, as in NVIDIA's image 22.08, has no such option.
SAFELY: dict[str, Any] = {"weights_only": True} if "weights_only" in inspect.signature(torch.load).parameters else {}


class Checkpoints:
    def __init__(self, group: Group, folder: Path, model: str, dataset: str, data_sha256: str) -> None:
        self.group = group
        self.folder = folder
        self.header = {"formatVersion": FORMAT_VERSION, "model": model, "dataset": dataset, "dataSha256": data_sha256}

    def save(self, step: int, state: dict[str, Any]) -> None:
        with self.group.together():
            if self.group.rank == 0:
                self._write(self.folder / f"step-{step:08d}.pt", {**self.header, **state})
                for old in self._newest_first()[KEEP:]:
                    old.unlink()

    def load(self) -> dict[str, Any] | None:
        """Return the newest whole checkpoint on every rank, if there is one."""
        with self.group.together():
            data = self._read_newest() if self.group.rank == 0 else b""
        shared = self.group.broadcast(data)
        if not shared:
            return None
        state: dict[str, Any] = torch.load(io.BytesIO(shared), map_location="cpu", **SAFELY)
        self._check_header(state)
        return state

    def _newest_first(self) -> list[Path]:
        steps = {path: int(match[1]) for path in self.folder.iterdir() if (match := NAME.fullmatch(path.name))}
        return sorted(steps, key=steps.__getitem__, reverse=True)

    def _write(self, path: Path, state: dict[str, Any]) -> None:
        # Through memory, because torch.save reports a full disk as an obscure RuntimeError.
        data = io.BytesIO()
        torch.save(state, data)
        # Both names are new: on an SMB share, renaming over an existing file is not atomic.
        partial = path.with_suffix(f".{uuid.uuid4().hex}.part")
        try:
            with partial.open("xb") as file:
                file.write(data.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                raise PayloadError(f"another run has written {path}. Give each run its own TRAINUP_OUTPUT.")
            partial.rename(path)
        except OSError as error:
            raise PayloadError(f"cannot write {path}: {error}. Mend that and run again to resume.") from error
        finally:
            partial.unlink(missing_ok=True)

    def _read_newest(self) -> bytes:
        self.folder.mkdir(parents=True, exist_ok=True)
        for leftover in self.folder.glob("step-*.part"):
            leftover.unlink()
        for path in self._newest_first():
            data = path.read_bytes()
            if is_whole(data):
                return data
            # Moved aside, so that its name is free again and it does not count among those that are kept.
            aside = path.rename(path.with_suffix(f".{uuid.uuid4().hex[:8]}.damaged"))
            say(f"skipping the damaged checkpoint {path}, now named {aside.name}")
        return b""

    def _check_header(self, state: dict[str, Any]) -> None:
        version = state.get("formatVersion") if isinstance(state, dict) else None
        if version != FORMAT_VERSION:
            problem = f"has format version {version}, but this script reads version {FORMAT_VERSION}"
        elif (state["model"], state["dataset"]) != (self.header["model"], self.header["dataset"]):
            problem = (
                f"is of {state['model']} on {state['dataset']}, "
                f"but this run is of {self.header['model']} on {self.header['dataset']}"
            )
        elif state["dataSha256"] != self.header["dataSha256"]:
            problem = f"was trained on other {state['dataset']} files than this run has"
        else:
            return
        raise PayloadError(
            f"the checkpoint in {self.folder} {problem}. "
            "Run what wrote it, or start afresh in another output folder (in trainup: without `resume: true`)."
        )


def is_whole(data: bytes) -> bool:
    """A checkpoint is a zip archive with checksums, which torch.load does not verify."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return archive.testzip() is None
    except Exception:  # what zipfile raises depends on which bytes are damaged
        return False
