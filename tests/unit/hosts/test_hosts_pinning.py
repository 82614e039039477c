"""A tag that moves between two hosts' pulls. No lab can time that, so the hosts here answer from a list."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from trainup.runs.lifecycle import decide
from trainup.spec.problems import Refusal
from trainup.targets.hosts import staging
from trainup.targets.hosts.assignment import Assignment
from trainup.targets.preparation import prepare

FIRST, SECOND = (f"sha256:{letter * 64}" for letter in "ab")


def host(name, digest_of_the_tag, stale=None):
    def call(verb, data=(), **fields):
        if verb == "staging.prepare":
            digest = fields["image"].partition("@")[2] or digest_of_the_tag
            return {"python": "python", "image": {"id": f"id of {digest}", "digest": digest, "stale": stale}}
        return {"ports": [1], "suffix": "", "missing": []}

    made = MagicMock(call=call, apart=lambda: nullcontext(call), facts=SimpleNamespace(gpus=(), folder="/"))
    made.name = name
    return made


def stage(tmp_path, *hosts):
    target = {"kind": "hosts", "runtime": "docker", "hosts": {each.name: {"address": each.name} for each in hosts}}
    ready = prepare("demo", "dev", tmp_path, {"target": target, "jobs": {"a": {"command": "true", "nodes": 2}}})
    launch = staging.Launch(decide(ready.runs["a"], None), hosts, "id", None, None, Assignment(["h1", "h2"]))
    fetched = staging.fetch_all(launch, ready.stack.settings, [].append)
    return staging.prepare(launch, ready.stack.settings, fetched)[1]


def test_all_hosts_run_what_the_first_one_got(tmp_path):
    containers = stage(tmp_path, host("h1", FIRST), host("h2", SECOND))
    assert [each["image"] for each in containers.values()] == [f"id of {FIRST}"] * 2


def test_a_host_that_cannot_pull_and_has_another_copy_is_refused(tmp_path):
    with pytest.raises(Refusal, match="not the same on every host"):
        stage(tmp_path, host("h1", FIRST), host("h2", SECOND, stale="no route"))
