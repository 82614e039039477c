"""The metrics.json in a job's output folder, which is reported whole."""

from __future__ import annotations

import json
import math
import os
import zlib
from pathlib import Path
from typing import Any

from ...protocol import Json
from ..output.writer import Masker

LARGEST = 64 * 1024


def cleaned(value: Any, masker: Masker) -> Any:
    if isinstance(value, dict):
        return {masker.mask_text(key): cleaned(item, masker) for key, item in value.items()}
    if isinstance(value, list):
        return [cleaned(item, masker) for item in value]
    if isinstance(value, str):
        return masker.mask_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # Python writes NaN, which is not JSON
    return value if masker.mask_text(str(value)) == str(value) else masker.mask_text(str(value))


class MetricsFile:
    """Only a running launcher can mask its secrets."""

    def __init__(self, output: str, masker: Masker, earlier: list[int] | None) -> None:
        """`earlier` is what the first launcher of this execution found, if this one replaces it."""
        self.earlier = earlier
        self.latest: Json | None = None
        self.problem = ""
        self._path, self._masker = Path(output, "metrics.json"), masker

    def update(self) -> None:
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
            self.latest, self.problem = cleaned(found, self._masker), ""
        except FileNotFoundError:
            self.problem, self.earlier = "", []
        except (OSError, ValueError, RecursionError) as error:
            self.problem = f"{self._path} is not reported: {error}"
