"""Where a pod finds what trainup mounts in it, and how it says how its node ended."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

DELIVERY = "/trainup/delivery"
SECRETS = "/trainup/secrets"
OTHER_SECRETS = "/trainup/other-secrets"
"""Those of envFromSecrets, where the job's launcher must not see them. Only the files' names are read."""
SCRATCH = "/trainup/scratch"
CODE_FILE = "code.tar.gz"
"""In an execution's folder on the volume."""
NEEDS_FILE = "needs.json"
"""Beside the request, once the run's waiter knows which trial is the best."""
TOKEN_FILE = "trainup.token"
"""Among the secrets, under a name that no variable can have."""
FORMAT = 1
GIVE_UP = 124
"""The exit code by which a node says that no restart would help."""
LONG_REPORT = "trainup-report: "
TERMINATION_LOG = Path("/dev/termination-log")
# Kubernetes keeps 4096 bytes, and 12 KiB for all of a pod's containers together.
MAX_BYTES = 3000


def publish(report: dict[str, Any], copy: Path, message: Path = TERMINATION_LOG) -> None:
    report = {"format": FORMAT, **report}
    text = json.dumps(report)
    with suppress(OSError):
        copy.write_text(text + "\n")
    if len(text) > MAX_BYTES:
        print(LONG_REPORT + text, flush=True)
        report.update(shortened=True, metrics=None, events=[])
        while len(text := json.dumps(report)) > MAX_BYTES:
            report["cause"] = report["cause"][len(report["cause"]) // 8 + 1 :]
    with suppress(OSError):
        message.write_text(text)
