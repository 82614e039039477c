"""The resources of `local`. State stores the providers' import paths and `destroy` needs them: do not move or rename.

They keep nothing themselves. Paths in state are relative to the program's folder, so a project can be moved.
Every `up` waits for a process of Pulumi's to import this module, so the methods import what only they need.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pulumi.dynamic import CreateResult, DiffResult, Resource, ResourceProvider, UpdateResult

from ... import store

if TYPE_CHECKING:
    from .volumes import Folder

Properties = dict[str, Any]


def real_root(stored: str) -> Path:
    """Of a root as the state has it. A deletion runs with no settings, somewhere in the project."""
    file = store.project_file(Path.cwd())
    return store.place_of(file.parent if file else Path.cwd(), Path(os.path.abspath(stored)))


def _changed(old: Properties, new: Properties, *keys: str) -> list[str]:
    return [key for key in keys if old.get(key) != new.get(key)]


class ExecutionProvider(ResourceProvider):
    """Stands for one execution of a job, and closes it when deleted.

    The program starts the execution once this is in state. So no run goes unrecorded, and neither code nor secrets
    pass through state.
    """

    serialize_as_secret_always = False

    def create(self, props: Properties) -> CreateResult:
        return CreateResult(f"{props['job']}/{int(props['execution'])}", props)

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> DiffResult:
        # A moved work folder takes its runs along, and the program refuses to leave a running one behind.
        replaces = _changed(_olds, _news, "runId", "execution")
        changes = bool(replaces or _changed(_olds, _news, "root"))
        return DiffResult(changes=changes, replaces=replaces, delete_before_replace=True)

    def update(self, _id: str, _olds: Properties, _news: Properties) -> UpdateResult:
        return UpdateResult(_news)

    def delete(self, _id: str, _props: Properties) -> None:
        from ...node import linger
        from ...node.launch import verbs

        root = real_root(_props["root"])
        verbs.close(str(root), _props["job"], int(_props["execution"]))
        linger.release(root, _props["job"])


class SweepProvider(ResourceProvider):
    """Stands for the trials of a sweep, and closes them when deleted."""

    serialize_as_secret_always = False

    def create(self, props: Properties) -> CreateResult:
        return CreateResult(props["job"], props)

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> DiffResult:
        return DiffResult(changes=bool(_changed(_olds, _news, "root")))

    def update(self, _id: str, _olds: Properties, _news: Properties) -> UpdateResult:
        return UpdateResult(_news)

    def delete(self, _id: str, _props: Properties) -> None:
        from ...node import linger
        from ...node.launch import verbs

        root = real_root(_props["root"])
        verbs.close_all(str(root), verbs.trials(str(root), _props["job"]))
        linger.release(root, f"sweep {_props['job']}")


class VolumeProvider(ResourceProvider):
    """A folder with its `files`. Deleting the resource leaves the folder."""

    serialize_as_secret_always = False

    def create(self, props: Properties) -> CreateResult:
        (folder := _folder(props)).path.mkdir(parents=True, exist_ok=True)
        if props.get("toCopy"):
            folder.copy_due()
        return CreateResult(props["name"], props)

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> DiffResult:
        # Not by `content`, which a mere touch changes.
        drifted = not _folder(_news).path.is_dir() or bool(_news.get("toCopy"))
        return DiffResult(changes=drifted or bool(_changed(_olds, _news, "root", "files")))

    def update(self, _id: str, _olds: Properties, _news: Properties) -> UpdateResult:
        return UpdateResult(self.create(_news).outs)


def _folder(props: Properties) -> "Folder":
    from .volumes import Folder

    return Folder(props["name"], real_root(props["root"]))


class Execution(Resource, module="trainup", name="LocalExecution"):
    pass


class Sweep(Resource, module="trainup", name="LocalSweep"):
    pass


class Volume(Resource, module="trainup", name="LocalVolume"):
    pass
