"""What an `up` would do to the files on the claims."""

from collections.abc import Mapping

from ....runs.status import RunStatus
from ....spec.kubernetes import Volume
from ....spec.problems import Problem
from ...infrastructure import Changes
from ...stack import Resources
from .. import uploads
from ..site import Site
from .harm import outputs

_FILES_TYPE = "trainup/kubernetes:Files"


def plan(site: Site, volumes: Mapping[str, Volume], running: Mapping[str, RunStatus], previous: Resources) -> Changes:
    copied = {each["name"]: each["content"] for each in outputs(previous, _FILES_TYPE)}
    changed = [name for name, version in versions(site, volumes).items() if version != copied.get(name)]
    message = f"they have changed, and would be replaced under {', '.join(running)}."
    remedy = "Wait for that to end, or use trainup stop."
    problems = [Problem(f"volumes.{name}.files", message, remedy) for name in changed if running and name in copied]
    return Changes(problems=problems, copies_files=bool(changed))


def versions(site: Site, volumes: Mapping[str, Volume]) -> dict[str, str]:
    """By volume, as the back end will list them after this `up`."""
    return {name: uploads.fingerprint(site, name, each) for name, each in volumes.items() if each.files}
