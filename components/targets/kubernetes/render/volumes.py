"""A volume as a claim, with a static PersistentVolume where the cluster provisions none."""

import posixpath
from dataclasses import dataclass

from ....spec.base import reveal
from ....spec.kubernetes import Volume
from .. import quantities
from ..names import Owner, dns_label
from ..objects import Object, new, secret, without_empty

SMB_DRIVER = "smb.csi.k8s.io"
DEFAULT_SIZE = 10 << 30


@dataclass(frozen=True)
class Mount:
    volume: str
    claim: str
    path: str

    @property
    def name(self) -> str:
        """Within a pod."""
        return f"volume-{dns_label(self.volume, 40)}"

    @property
    def source(self) -> Object:
        return {"name": self.name, "persistentVolumeClaim": {"claimName": self.claim}}


def mount(name: str, volume: Volume, owner: Owner) -> Mount:
    return Mount(name, volume.existing_claim or owner.claim(name), posixpath.normpath(volume.mount or f"/mnt/{name}"))


def objects(name: str, volume: Volume, owner: Owner, namespace: str) -> list[Object]:
    """In the order of creation. A claim that the user made needs nothing."""
    if volume.existing_claim:
        return []
    claim_name = owner.claim(name)
    size = quantities.size(volume.size or DEFAULT_SIZE)
    spec: Object = {"accessModes": [volume.access_mode], "resources": {"requests": {"storage": size}}}
    claim = new("PersistentVolumeClaim", claim_name, namespace, spec=spec)
    if not volume.is_static:
        if volume.storage_class is not None:
            spec["storageClassName"] = volume.storage_class
        return [claim]
    static_name = f"{namespace}-{claim_name}"
    # An empty class keeps the cluster's default provisioner away from the claim.
    spec.update(storageClassName="", volumeName=static_name)
    static = {
        "accessModes": [volume.access_mode],
        "capacity": {"storage": size},
        "claimRef": {"name": claim_name, "namespace": namespace},
        "persistentVolumeReclaimPolicy": "Retain",
        **_source(volume, static_name, {"name": claim_name, "namespace": namespace}),
    }
    login = {"username": reveal(volume.smb.username), "password": reveal(volume.smb.password)} if volume.smb else {}
    credentials = [secret(claim_name, namespace, login)] if login else []
    return [*credentials, new("PersistentVolume", static_name, spec=static), claim]


def _source(volume: Volume, handle: str, login: Object) -> Object:
    if nfs := volume.nfs:
        export = {"server": nfs.server, "path": nfs.path}
        return without_empty({"nfs": export, "mountOptions": list(nfs.options)})
    if smb := volume.smb:
        driver = {
            "driver": SMB_DRIVER,
            "volumeHandle": handle,
            "volumeAttributes": {"source": smb.source},
            "nodeStageSecretRef": login,
        }
        return without_empty({"csi": driver, "mountOptions": list(smb.options)})
    source: Object = {"hostPath": {"path": volume.host_path, "type": "DirectoryOrCreate"}}
    if volume.node:
        source["nodeAffinity"] = {"required": on_nodes([volume.node])}
    return source


def on_nodes(names: list[str]) -> Object:
    rule = {"key": "kubernetes.io/hostname", "operator": "In", "values": names}
    return {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
