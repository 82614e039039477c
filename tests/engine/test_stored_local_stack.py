"""Today's code against what each release wrote on `local`. The other targets' turn is in the lab."""

import json

import pytest

from tests.releases import RELEASES, stored


def restore(project, release, change=lambda text: text):
    project.name = "local"
    entries = stored.read(release, "local", stored.own_values(project))
    stored.put_project(project.create(), json.loads(change(json.dumps(entries))))
    return stored.alive(project.folder / ".trainup/local/dev/runs/long/1")


@pytest.mark.parametrize("release", RELEASES)
def test_an_upgrade_replaces_nothing_and_can_destroy(project, release):
    with restore(project, release):
        assert stored.harm_in_preview(project) == []
    project.destroy()
    assert len(list(project.folder.glob(".trainup/local/dev/runs/*/1/closed"))) == 2


@pytest.mark.extended
@pytest.mark.parametrize(
    ("before", "after", "noticed"),
    [
        ("trainup:LocalExecution", "trainup:Execution", "delete urn:"),
        ("BATCH", "SIZE", "replace urn:"),
        ("restarts: 1", "restarts: 2", "held back"),
    ],
    ids=["a renamed resource", "another id for the ended run", "another id for the running one"],
)
def test_the_preview_notices(project, before, after, noticed):
    with restore(project, RELEASES[0], lambda text: text.replace(before, after)):
        assert [each for each in stored.harm_in_preview(project) if noticed in each]
