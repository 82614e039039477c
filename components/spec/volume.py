"""What a volume has on every target."""

from typing import Annotated

from pydantic import Field

from .base import Model, Size, Text, inside, matching
from .job import Filled


class Volume(Model):
    mount: Annotated[Text, matching(r"/.+", "must be an absolute path. Use one such as /data.")] | None = None
    """Where jobs see it. Hosts need it; on Kubernetes it is `/mnt/NAME` by default."""
    size: Size | None = None
    """Of a claim on Kubernetes, by default `10Gi`. A claim grows if its class allows that, and never shrinks."""
    files: dict[Annotated[str, inside("the volume")], Filled] = Field(default_factory=dict)
    """A place on the volume, and the file or folder that is copied there, again whenever it differs."""
