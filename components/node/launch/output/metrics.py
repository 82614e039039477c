"""The job's metrics.json, made safe to report. Only a running launcher knows the secrets, so it does this."""

from __future__ import annotations

import json
import math
import os
import threading
import time
import zlib
from pathlib import Path
from typing import Any

from ...protocol import Json
from .writer import Masker

LARGEST = 64 * 1024


def _cleaned(value: Any, masker: Masker) -> Any:
    if isinstance(value, dict):
        return {masker.mask_text(key): _cleaned(item, masker) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, masker) for item in value]
    if isinstance(value, str):
        return masker.mask_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # Python writes NaN, which is not JSON
    return value if masker.mask_text(str(value)) == str(value) else masker.mask_text(str(value))


class Metrics:
    """Read in a thread, since the file may be on a share that hangs."""

    def __init__(self, output: str, masker: Masker, earlier: list[int] | None) -> None:
        """`earlier` is what the first launcher of this execution found, if this one replaces it."""
        self.earlier = earlier
        self.latest: Json | None = None
        self.problem = ""
        self._path, self._masker = Path(output, "metrics.json"), masker
        self._turn = threading.Lock()
        self.read_now()
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        while True:
            self._read()
            time.sleep(1)

    def _read(self) -> None:
        with self._turn:
            try:
                with self._path.open("rb") as file:
                    content = file.read(LARGEST + 1)
                    version = [os.fstat(file.fileno()).st_mtime_ns, zlib.crc32(content)]
                # In a resumed folder, the file says nothing about this execution until it has been written again.
                self.earlier = version if self.earlier is None else self.earlier
                if version == self.earlier:
                    return
                if len(content) > LARGEST:
                    raise ValueError("it is larger than 64 KiB")
                found = json.loads(content)
                if not isinstance(found, dict):
                    raise ValueError("it is not a JSON object")
                self.latest, self.problem = _cleaned(found, self._masker), ""
            except FileNotFoundError:
                self.problem, self.earlier = "", []
            except (OSError, ValueError, RecursionError) as error:
                self.problem = f"{self._path} is not reported: {error}"

    def read_now(self) -> None:
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        reader.join(10)
