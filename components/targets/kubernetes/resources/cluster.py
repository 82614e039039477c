"""The component that the others stand on: one cluster, its provider and its namespaces."""

import json
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import pulumi
import pulumi_kubernetes
from pulumi import CustomResource, Input, Output, Resource, ResourceOptions

from .... import deferred
from ....spec.problems import Refusal
from .. import survey
from ..kubectl import ForbiddenError
from ..objects import Object, key, merge, new
from ..plan.harm import CLUSTER_TYPE
from ..site import Site
from . import hooks

Dependencies = Input[Sequence[Input[Resource]]]

# trainup does its own waiting, which can fail early, and takes back fields edited by hand.
PROVIDER_ANNOTATIONS = {"pulumi.com/skipAwait": "true", "pulumi.com/patchForce": "true"}


class KubernetesCluster(pulumi.ComponentResource):
    def __init__(self, name: str, args: Site, opts: ResourceOptions | None = None) -> None:
        super().__init__(CLUSTER_TYPE, name, None, opts)
        if args.offline:
            raise ValueError("An offline site can be rendered, but not declared.")
        self.site = args
        self.survey = args.survey
        self._prefix = name
        self._namespaces: dict[str, list[Resource]] = {}
        self.provider = pulumi_kubernetes.Provider(
            name,
            # Given None, the SDK would store $KUBECONFIG as one file. Given "", the provider reads it as kubectl does.
            kubeconfig=args.cluster.kubeconfig or "",
            context=args.cluster.context,
            # Else a changed address would replace everything. plan/harm.py refuses another cluster.
            cluster_identifier="trainup",
            enable_server_side_apply=True,
            # Takes up retained claims, and whatever an interrupted `up` made.
            upsert_existing_objects=True,
            opts=ResourceOptions(parent=self),
        )
        self.register_outputs({"context": args.cluster.context, "namespace": args.namespace, **self.survey.identity})

    def hook_inputs(self, **inputs: Any) -> hooks.Inputs:
        cluster = self.site.cluster
        place = {"kubeconfig": cluster.kubeconfig or "", "context": cluster.context}
        return {**place, **self.survey.identity, "owner": self.site.owner.tag, **inputs}

    def namespace(self, name: str) -> list[Resource]:
        """What a pod in this namespace depends on. Only a missing namespace is made."""
        if name not in self._namespaces:
            self._namespaces[name] = ready = self._declare_namespace(name)
            if secret := self.site.pull_secret(name):
                ready += self.keep(self._prefix, f"{name}:logins", [secret], self, list(ready))
        return self._namespaces[name]

    def revised(self, item: Object, parent: Resource) -> tuple[Object, survey.Revision]:
        """The object with this stack's marks, and with a new revision if the cluster's copy is not as wanted."""
        item = self.site.owner.mark(item)
        revision = survey.revision(item, self.survey.live(item))
        if revision.changed_field:
            pulumi.log.info(f"{key(item)}: {revision.changed_field} was changed by hand; up restores it.", parent)
        metadata = merge(item["metadata"], {"annotations": {survey.REVISION: revision.value}})
        return {**item, "metadata": metadata}, revision

    def keep(
        self,
        name: str,
        group: str,
        items: Sequence[Object],
        parent: Resource,
        depends_on: Dependencies,
        replace: Callable[[Object], bool] = lambda _: False,
    ) -> list[CustomResource]:
        """Declare objects that go with the stack.

        In a `destroy` a hook deletes them. The provider would do so in whichever cluster has the context's name then.
        """
        if not items:
            return []
        stubs = [new(kind, own, place, each["apiVersion"]) for each in items for kind, place, own in [key(each)]]
        inputs = self.hook_inputs(name=group, objects=json.dumps(stubs))
        hook = hooks.Objects(f"{name}:{group}", inputs, ResourceOptions(parent=parent, depends_on=depends_on))
        options = ResourceOptions(parent=parent, depends_on=joined(depends_on, [hook]), deleted_with=hook)
        return [self._kept(name, each, copy(options), replace=replace(each)) for each in items]

    def retain(self, name: str, item: Object, parent: Resource, depends_on: Dependencies) -> CustomResource:
        """Declare an object that outlives the stack."""
        return self._kept(name, item, ResourceOptions(parent=parent, depends_on=depends_on, retain_on_delete=True))

    def _kept(self, name: str, item: Object, options: ResourceOptions, *, replace: bool = False) -> CustomResource:
        """So that `up` also undoes what was done to it by hand."""
        assert options.parent
        item, revision = self.revised(item, options.parent)
        if revision.missing or replace:
            # The provider cannot update an object that is gone.
            options.replace_on_changes = [f'metadata.annotations["{survey.REVISION}"]']
            options.delete_before_replace = True
        _, namespace, own_name = key(item)
        return self.declare(":".join(filter(None, [name, namespace, own_name])), item, options)

    def declare(self, name: str, item: Object, options: ResourceOptions) -> CustomResource:
        inputs = merge(item, {"metadata": {"annotations": PROVIDER_ANNOTATIONS}})
        if item["kind"] == "ClusterTrainingRuntime":
            # Ending a foreground deletion takes Trainer's webhook, which may be down.
            inputs["metadata"]["annotations"]["pulumi.com/deletionPropagationPolicy"] = "background"
        options = ResourceOptions.merge(options, ResourceOptions(provider=self.provider))
        if item["kind"] == "Secret" and "data" in item:
            inputs["data"] = Output.secret(inputs["data"])
            options.additional_secret_outputs = ["data"]
        api = item["apiVersion"] if "/" in item["apiVersion"] else f"core/{item['apiVersion']}"
        return CustomResource(f"kubernetes:{api}:{item['kind']}", name, inputs, options)

    def _declare_namespace(self, name: str) -> list[Resource]:
        wanted = new("Namespace", name)
        try:
            live = self.survey.live(wanted)
        except ForbiddenError:
            return []
        if live is not None and not self.survey.is_ours(live):
            return []
        # Deleting a namespace deletes its claims, so a hook that looks first does it.
        cleanup = hooks.NamespaceCleanup(
            f"{self._prefix}:{name}",
            self.hook_inputs(name=name),
            ResourceOptions(parent=self),
        )
        return [self.retain(self._prefix, wanted, self, [cleanup])]


def after(resources: Sequence[CustomResource], action: Callable[[], object]) -> Output[list[Resource]]:
    """The same resources, for `depends_on`, once they exist and `action` has run. Not in preview."""

    def unless(refused: Refusal | None) -> list[Resource]:
        if refused:
            # Nothing that depends on this may be registered, nor be deleted for not having been.
            raise pulumi.RunError(str(refused))
        return list(resources)

    return deferred.after(resources, action).apply(unless)


def joined(*groups: Dependencies) -> Output[list[Resource]]:
    return Output.all(*groups).apply(lambda found: [each for group in found for each in group])
