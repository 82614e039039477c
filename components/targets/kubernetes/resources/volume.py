"""A claim that a stack's jobs share, with its files."""

import json
from dataclasses import dataclass
from functools import partial

import pulumi
from pulumi import Input, ResourceOptions

from .... import diffs
from ....spec.kubernetes import Volume
from ....volumes import sources
from .. import quantities, uploads
from ..objects import Object, dig
from ..plan import volumes as plan
from ..plan.jobs import helper_pod
from ..render import volumes as render
from . import hooks
from .cluster import Dependencies, KubernetesCluster, after, joined

# A static volume whose claim was deleted binds to no new one while it remembers the old.
_FORGET_CLAIM = {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}}


@dataclass(frozen=True)
class VolumeArgs:
    cluster: KubernetesCluster
    settings: Volume
    hosts: tuple[str, ...] = ()
    """The machines on which its files may be copied; any, if there are none."""
    helper: Object | None = None
    """The pod that copies them, where a job's run has one."""


class SharedVolume(pulumi.ComponentResource):
    """The claim and its PersistentVolume outlive the stack, and are taken up again by the next `up`."""

    def __init__(self, name: str, args: VolumeArgs, opts: ResourceOptions | None = None) -> None:
        cluster, site, volume = args.cluster, args.cluster.site, args.settings
        objects = plan.objects(site, name, volume)
        mount, files = render.mount(name, volume, site.owner), sources.joined(uploads.scan(site, name, volume))
        shown = diffs.inputs_of(volume, exclude={"files": True, "smb": {"username", "password"}})
        size = volume.size and quantities.size(volume.size)
        shown |= {"mount": mount.path, "size": size, "files": diffs.files(sources.digests(files))}
        super().__init__("trainup:kubernetes:SharedVolume", name, shown, opts)
        self.mount = mount
        self.ready: Dependencies = list(cluster.namespace(site.namespace))
        for item in objects:
            if item["kind"] == "Secret":
                (last,) = cluster.keep(name, "login", [item], self, self.ready)
            else:
                last = cluster.retain(name, item, self, self.ready)
            self.ready = [last]
            if dig(cluster.survey.live(item), "status", "phase") == "Released":
                self.ready = after([last], partial(site.cluster.patch, item, _FORGET_CLAIM))
        if volume.files:
            # A claim that was deleted and made anew needs its files again.
            uid: Input[str] = dig(plan.live_claim(site, name, volume), "metadata", "uid")
            places = sources.places(volume, site.root)
            inputs = cluster.hook_inputs(
                name=name,
                namespace=site.namespace,
                claim=self.mount.claim,
                claimUid=uid or vars(last)["metadata"].apply(lambda found: dig(found, "uid") or ""),
                content=uploads.fingerprint(site, name, volume),
                files=json.dumps({place: sources.portable(path, site.root) for place, path in places.items()}),
                helper=json.dumps(args.helper or helper_pod(site, args.hosts)),
            )
            needs = joined(self.ready, cluster.namespace(site.namespace))
            self.ready = [hooks.Files(name, inputs, ResourceOptions(parent=self, depends_on=needs))]
        self.register_outputs({"claim": self.mount.claim, "mount": self.mount.path})
