"""What a volume has on every target."""

from typing import Annotated

from pydantic import AfterValidator, Field

from .base import Model, Size, Text, matching
from .job import Filled


def _inside(value: str) -> str:
    steps = [step for step in value.split("/") if step not in ("", ".")]
    if value.startswith("/") or ".." in steps or "\0" in value:
        raise ValueError("must be a path inside the volume. Use one such as mnist, or . for its top.")
    return "/".join(steps) or "."


class Volume(Model):
    mount: Annotated[Text, matching(r"/.+", "must be an absolute path. Use one such as /data.")] | None = None
    """Where jobs see it. Hosts need it; on Kubernetes it is `/mnt/NAME` by default."""
    size: Size | None = None
    """Of a claim on Kubernetes, by default `10Gi`. A claim grows if its class allows that, and never shrinks."""
    files: dict[Annotated[str, AfterValidator(_inside)], Filled] = Field(default_factory=dict)
    """A place on the volume, and the file or folder that is copied there, again whenever it differs."""
