"""One stack owns the operator, another uses it, and both train at once."""

import pytest

from tests.support import project_in, until

from .. import kube
from . import scripts
from .users import beginnings, pods_of

pytestmark = pytest.mark.extended


def test_destroying_one_stack_leaves_the_others_job_running(tmp_path):
    jobs = {"counter": scripts.counter()}
    with kube.start("operator") as lab:
        target, data = lab.config["trainup:target"] | {"namespace": "shared"}, lab.config["trainup:volumes"]["data"]
        elsewhere = {"data": data | {"hostPath": data["hostPath"] + "-guest"}}
        with (
            project_in(lab, tmp_path, "owner", jobs, target=target) as owner,
            project_in(lab, tmp_path, "guest", jobs, target=target, volumes=elsewhere) as guest,
        ):
            for project in (owner, guest):
                project.up()
            assert [pod["status"]["phase"] for pod in pods_of(lab.node, "counter", "shared")] == ["Running"] * 4
            output = owner.runs()["counter"]["output"]
            until(lambda: beginnings(lab, output, 0), 400, interval=0.5)

            guest.destroy()
            status = owner.status("counter")
            assert (status["state"], status["attempt"], beginnings(lab, output, 0)) == ("running", 1, [0])
            owner.assert_settled()
