"""No command line on the laptop, the node or in a pod holds a secret."""

import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import UP, project_in

from .. import kube
from . import scripts
from .node import MIRROR
from .users import holds

pytestmark = pytest.mark.extended

TOKEN, PASSWORD = "planted-token-41c9", "planted-password-77b2"


def command_lines_during(process):
    seen = set()
    while process.poll() is None:
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                seen.add(path.read_text(errors="replace"))
        time.sleep(0.02)
    assert process.returncode == 0
    return "\n".join(seen)


def test_no_secret_is_in_a_process_list(tmp_path):
    with kube.start("operator") as lab, (tmp_path / "output").open("w") as output:
        target = lab.config["trainup:target"] | {"registries": [{"server": MIRROR, "username": "me"}]}
        with project_in(lab, tmp_path, jobs={"job": scripts.counter()}, passphrase="set", target=target) as project:
            for path, secret in (("overrides.job.env.TOKEN", TOKEN), ("target.registries[0].password", PASSWORD)):
                project.pulumi("config", "set", "--secret", "--path", f"trainup:{path}", secret)
            seen = command_lines_during(project.start("pulumi", *UP, stdout=output))
            seen += command_lines_during(project.start("pulumi", "destroy", "--yes", "--skip-preview", stdout=output))
    assert "kubectl" in seen and "checkpoint" in seen
    assert not holds(seen, TOKEN) and not holds(seen, PASSWORD)
