"""Whose queue a job's is, and which runs are refused because they would wait for ever."""

from collections import Counter

import pytest
from kube_fixtures import ListedCluster, named, write_manifests

from trainup.spec.problems import Refusal
from trainup.targets.kubernetes.cluster import KUEUE_API
from trainup.targets.kubernetes.kubectl import ForbiddenError
from trainup.targets.kubernetes.names import LOCAL_QUEUE
from trainup.targets.kubernetes.objects import label, merge
from trainup.targets.kubernetes.plan import harm, jobs
from trainup.targets.kubernetes.survey import Survey
from trainup.targets.preparation import prepare

GPU = "nvidia.com/gpu"
AUTOSCALER = named("ConfigMap", "cluster-autoscaler-status", namespace="kube-system")
LOCAL = named("LocalQueue", "research", KUEUE_API, "demo-dev", spec={"clusterQueue": "shared"})
VOLCANO = named("Queue", "research", "scheduling.volcano.sh/v1beta1", status={"state": "Open"})
TRAINER, OPERATOR = {"trainer": {}}, {"operator": {}}
GANG = {"trainer": {"runtimes": {"torch-distributed": {"gang": {}}}}, "volcano": {"install": False}}


class Guarded(ListedCluster):
    """It counts requests, and forbids some kinds."""

    def __init__(self, objects, forbidden):
        super().__init__(objects)
        self.forbidden, self.asked = forbidden, Counter()

    def find(self, kind, *where, **selectors):
        self.asked[kind] += 1
        if kind in self.forbidden:
            raise ForbiddenError(kind)
        return super().find(kind)

    def read(self, path):
        self.asked[path] += 1
        if path.endswith("/configmaps/cluster-autoscaler-status"):
            return next(iter(self.find("ConfigMap")), None)
        return {"resources": [each for each in self.objects if path == f"/apis/{each['apiVersion']}"]}

    def run(self, *words):
        return ""


@pytest.fixture
def plan(tmp_path):
    write_manifests(tmp_path)

    def planned(job, *objects, target=TRAINER, forbidden=(), copies=1):
        """The last submission, and the requests that all took."""
        target = {"kind": "kubernetes", "manifests": {"folder": "."}, **target}
        alike = {f"train{number}": {"command": "true", **job} for number in range(copies)}
        ready, cluster = (
            prepare("demo", "dev", tmp_path, {"target": target, "jobs": alike}),
            Guarded(objects, forbidden),
        )
        site = ready.backend.site
        vars(site).update(cluster=cluster, survey=Survey(cluster, site.owner))
        for run in ready.runs.values():
            submission = jobs.submission(ready.backend.blueprint, run, 1)
            harm.refuse_unfit(site, run, submission)
        return submission, cluster.asked

    return planned


def node(gpus, **more):
    return merge(named("Node", "a", status={"capacity": {GPU: str(gpus)}}), more)


def cluster_queue(cohort=None, **quota):
    flavors = [{"name": name, "resources": [{"name": GPU, "nominalQuota": "1", **quota}]} for name in "ab"]
    return named("ClusterQueue", "shared", spec={"cohortName": cohort, "resourceGroups": [{"flavors": flavors}]})


def needs(gpu, nodes=1, **kubernetes):
    return {"resources": {"gpu": gpu}, "nodes": nodes, "kubernetes": kubernetes}


@pytest.mark.parametrize(
    ("job", "held", "cause"),
    [
        (needs(1), [node(0)], "no node has any"),
        (needs(8), [node(4), node(4)], "room for 0: no node has more than 4"),
        (needs(3, nodes=3), [node(4), node(5)], "room for 2"),
        (needs(1, nodeSelector={"pool": "a"}), [node(4)], "within its hosts, nodeSelector and affinity has any"),
        (needs(1, gpuResource="amd.com/gpu"), [node(4)], "1 amd.com/gpu"),
        (needs(1, 3, queue="research"), [node(8), LOCAL, cluster_queue(), AUTOSCALER], "shared admits at most 2"),
        (needs(5, queue="research"), [node(8), LOCAL, cluster_queue("all", borrowingLimit="1")], "at most 4"),
    ],
)
def test_gpus_that_could_never_be_had_are_refused(plan, job, held, cause):
    with pytest.raises(Refusal, match="checks: false") as refused:
        plan(job, *held)
    assert cause in str(refused.value)
    plan(job | {"checks": False}, *held)


@pytest.mark.parametrize(
    ("job", "held", "forbidden"),
    [
        (
            needs(2, nodes=2),
            [node(4, spec={"unschedulable": True, "taints": [{"key": "a", "effect": "NoExecute"}]})],
            (),
        ),
        ({"resources": {"gpu": 1, "cpu": 999}}, [node(1)], ()),
        (needs(8), [node(1)], ["Node"]),
        (needs(8), [node(1)], ["ConfigMap"]),
        (needs(8), [node(1), AUTOSCALER], ()),
        (needs(8), [node(1), named("NodePool", "gpu", "karpenter.sh/v1")], ()),
        (needs(2, queue="research"), [node(8), LOCAL, cluster_queue()], ()),
        (needs(8, queue="research"), [node(8), LOCAL, cluster_queue("all")], ()),
        (needs(8, queue="research"), [node(8), LOCAL, cluster_queue()], ["ClusterQueue"]),
    ],
)
def test_gpus_that_might_come_are_let_through_at_no_request_per_job(plan, job, held, forbidden):
    assert plan(job, *held, forbidden=forbidden, copies=3)[1] == plan(job, *held, forbidden=forbidden)[1]


@pytest.mark.parametrize(
    ("target", "held", "forbidden", "is_kueues"),
    [
        (TRAINER, [LOCAL, VOLCANO], (), True),
        (TRAINER, [LOCAL, VOLCANO], ["LocalQueue"], True),
        (GANG, [LOCAL, VOLCANO], (), False),
        (OPERATOR, [LOCAL, VOLCANO], (), True),
        (OPERATOR, [LOCAL], ["LocalQueue"], True),
        (OPERATOR, [LOCAL, VOLCANO], ["LocalQueue"], False),
        (OPERATOR, [VOLCANO], (), False),
        ({"operator": {"gang": True}, "volcano": {"install": False}}, [LOCAL, VOLCANO], (), False),
    ],
)
def test_a_queue_is_kueues_or_volcanos_and_never_both(plan, target, held, forbidden, is_kueues):
    submission, _ = plan({"kubernetes": {"queue": "research"}}, *held, target=target, forbidden=forbidden)
    assert (label(submission.record.workload, LOCAL_QUEUE) == "research") == is_kueues
    assert str(submission.objects).count("'research'") == 1


@pytest.mark.parametrize(
    ("target", "queue", "held", "complaint"),
    [
        (TRAINER, "other", [LOCAL], "The LocalQueues are: research"),
        (TRAINER, "research", [VOLCANO], "is not gang-scheduled"),
        (OPERATOR, "other", [LOCAL], "are: research"),
        (OPERATOR, "default", [LOCAL], "has no LocalQueue default"),
        (GANG, "research", [LOCAL], "Volcano has no open queue research"),
    ],
)
def test_an_unknown_queue_is_refused(plan, target, queue, held, complaint):
    with pytest.raises(Refusal, match=complaint):
        plan({"kubernetes": {"queue": queue}}, *held, target=target, forbidden=() if target is GANG else ["Queue"])
