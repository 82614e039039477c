"""Holds a volume's settings against the claim that exists, and against what the cluster offers."""

from collections.abc import Iterator, Sequence

from pydantic.alias_generators import to_camel

from ....runs.run import Run
from ....spec.kubernetes import Volume
from ....spec.problems import Problem
from .. import quantities
from ..kubectl import KubernetesError
from ..objects import Object, annotation, dig, key, new
from ..render import volumes as render
from ..site import Site
from ..survey import Survey, difference
from . import platform

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NEW_NAME = "Set it back, or give the volume a new name and copy the data over."


def objects(site: Site, name: str, volume: Volume) -> list[Object]:
    wanted = render.objects(name, volume, site.owner, site.namespace)
    path, survey = f"volumes.{name}", site.survey
    if site.offline:
        return wanted
    if volume.existing_claim:
        if live_claim(site, name, volume) is None:
            raise KubernetesError(
                f"{path}.existingClaim",
                f"namespace {site.namespace} has no claim {volume.existing_claim}.",
                "Set target.namespace to the namespace that has it: pods reach no other.",
            )
        return wanted
    platform.refuse_taken_names(site, path, wanted, "Use it with existingClaim, or rename the volume.")
    if volume.smb:
        _require_smb_driver(survey, path)
    claim = wanted[-1]
    if (live := survey.live(claim)) is None:
        if not volume.is_static:
            _require_class(survey, path, volume.storage_class)
    else:
        _check_unchangeable(path, claim, live, volume)
        claim["spec"]["resources"]["requests"]["storage"] = _size(survey, path, volume, live)
    if volume.is_static:
        _check_source(path, wanted[-2], survey.live(wanted[-2]))
    return wanted


def live_claim(site: Site, name: str, volume: Volume) -> Object | None:
    return site.survey.live(new("PersistentVolumeClaim", render.mount(name, volume, site.owner).claim, site.namespace))


def sharing_problems(site: Site, name: str, volume: Volume, runs: Sequence[Run]) -> Iterator[Problem]:
    modes: list[str] = [volume.access_mode]
    if volume.existing_claim:
        modes = dig(live_claim(site, name, volume), "spec", "accessModes") or ["ReadWriteMany"]
    if any(mode.endswith("Many") for mode in modes):
        return
    if len(pins := sorted({run.job.hosts[0] for run in runs if len(run.job.hosts) == 1})) > 1:
        message = f"its claim is {modes[0]}, which jobs on {' and '.join(pins)} cannot share."
        yield Problem(f"volumes.{name}", message, "Use a ReadWriteMany volume, or one machine for all jobs.")
    for run in runs:
        one_machine = volume.node or len(run.job.hosts) == 1 or len(site.survey.all("Node") or ()) == 1
        if run.job.nodes > 1 and not (one_machine and "ReadWriteOnce" in modes):
            remedy = "Use a ReadWriteMany volume"
            yield Problem(
                f"volumes.{name}",
                f"its claim is {modes[0]}, which the {run.job.nodes} nodes of {run.name} cannot share across machines.",
                f"{remedy}, or name one machine in the job's hosts." if "ReadWriteOnce" in modes else f"{remedy}.",
            )


def warnings(site: Site, name: str, volume: Volume) -> Iterator[Problem]:
    if volume.host_path and not volume.node and len(site.survey.all("Node") or ()) > 1:
        message = "each machine has its own, unless one share is mounted there on all of them."
        yield Problem(f"volumes.{name}.hostPath", message, "If it is not, set node, or use nfs or smb.")
    if volume.existing_claim:
        for unused in sorted({"size", "access_mode"} & volume.model_fields_set):
            yield Problem(f"volumes.{name}.{to_camel(unused)}", "not used, since an existing claim is taken as it is.")


def _check_unchangeable(path: str, claim: Object, live: Object, volume: Volume) -> None:
    if "deletionTimestamp" in live["metadata"]:
        remedy = "Stop the pods that still use it, so that the deletion can finish."
        raise KubernetesError(path, f"{key(live)} is being deleted.", remedy)
    if not volume.is_static and live["spec"].get("storageClassName") == "":
        message = "it was made with hostPath, nfs or smb, and a claim cannot change its source."
        raise KubernetesError(path, message, _NEW_NAME)
    for field, setting in (("accessModes", ".accessMode"), ("storageClassName", ".storageClass"),
                           ("volumeName", "")):  # fmt: skip
        wanted, found = claim["spec"].get(field), live["spec"].get(field)
        if wanted is not None and wanted != found:
            message = f"the claim has {field} {found!r}, which cannot be changed to {wanted!r}."
            raise KubernetesError(path + setting, message, _NEW_NAME)


def _check_source(path: str, wanted: Object, live: Object | None) -> None:
    for field in ("hostPath", "nfs", "csi", "nodeAffinity") if live else ():
        found = dig(live, "spec", field)
        if (field in wanted["spec"]) != bool(found) or difference(wanted["spec"].get(field), found, field):
            raise KubernetesError(path, f"a volume's {field} cannot be changed.", _NEW_NAME)


def _size(survey: Survey, path: str, volume: Volume, live: Object) -> str:
    present = str(live["spec"]["resources"]["requests"]["storage"])
    # A static volume is as large as what is behind it, and its claim may not be resized.
    if volume.size is None or volume.is_static or volume.size == quantities.parse(present):
        return present
    wanted = quantities.size(volume.size)
    if volume.size < (quantities.parse(present) or 0):
        message = f"{wanted}, but the claim has {present}, and claims cannot shrink."
        raise KubernetesError(f"{path}.size", message, f"Set it to {present} or more.")
    name, classes = live["spec"].get("storageClassName"), survey.all("StorageClass")
    if classes is not None and not any(key(each).name == name and each.get("allowVolumeExpansion") for each in classes):
        message = f"{wanted}, but storage class {name} does not let a claim grow from {present}."
        remedy = "Set it back, or ask for allowVolumeExpansion on the class."
        raise KubernetesError(f"{path}.size", message, remedy)
    if dig(live, "status", "phase") != "Bound":
        message = f"{wanted}, but a claim can grow only once it is bound."
        raise KubernetesError(f"{path}.size", message, f"Keep {present} until a job has used it.")
    return wanted


def _require_class(survey: Survey, path: str, name: str | None) -> None:
    if (classes := survey.all("StorageClass")) is None:
        return
    names = [key(each).name for each in classes]
    choices = f"Set storageClass to one of {', '.join(names)}, or use" if names else "Use"
    remedy = f"{choices} nfs, smb, hostPath or existingClaim."
    if name is None and not any(annotation(each, _DEFAULT_CLASS) == "true" for each in classes):
        raise KubernetesError(path, "the cluster has no default storage class.", remedy)
    if name and name not in names:
        message = f"the cluster has no storage class {name!r}."
        raise KubernetesError(f"{path}.storageClass", message, remedy)


def _require_smb_driver(survey: Survey, path: str) -> None:
    drivers = survey.all("CSIDriver")
    if drivers is not None and all(key(each).name != render.SMB_DRIVER for each in drivers):
        raise KubernetesError(
            f"{path}.smb",
            f"Kubernetes mounts SMB through the driver {render.SMB_DRIVER}, and the cluster lacks it.",
            "Install csi-driver-smb, or mount the share on every node and use hostPath.",
        )
