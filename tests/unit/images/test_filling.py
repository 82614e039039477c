"""What is copied, given what the registries answer. tests/lab has the real ones."""

from types import SimpleNamespace

import pytest

from trainup.images import filling, needs
from trainup.images.access import Access
from trainup.images.crane import RegistryError
from trainup.images.lookups import Lookups, missing

OLD, NEW = (f"sha256:{letter * 64}" for letter in "ab")
MIRRORS = {"*": "mirror.example.com"}
SOURCE, PULLED = "example.com/team/torch:1", "mirror.example.com/team/torch:1"
DOWN = RegistryError("crane failed", "dial tcp: connection refused")


def planned(answers, starting=(), image=SOURCE, **access):
    asked = []

    def digest(name, _):
        asked.append(name)
        if isinstance(answers.get(name), Exception):
            raise answers[name]
        return answers.get(name)

    lookups = Lookups(SimpleNamespace(digest=digest, access=Access(**access)))
    return filling.compare(needs.listed([(image, "jobs.a.image", "a")], MIRRORS), starting, lookups), asked


def test_what_the_mirror_lacks_is_copied():
    found, _ = planned({SOURCE: NEW})
    assert [(copy.need.pulled, copy.digest, copy.replaces) for copy in found.copies] == [(PULLED, NEW, None)]


@pytest.mark.parametrize(("starting", "access"), [((), {}), (["a"], {"unseen": frozenset(["example.com"])})])
def test_the_source_is_not_asked_without_need(starting, access):
    found, asked = planned({PULLED: OLD, SOURCE: NEW}, starting, **access)
    assert (found, asked) == (filling.Filling(), [PULLED])


def test_a_moved_tag_is_copied_for_a_new_run_and_the_earlier_image_gets_a_valid_tag():
    tag = "x" * 128
    source, pulled = (name.removesuffix("1") + tag for name in (SOURCE, PULLED))
    [copy] = planned({pulled: OLD, source: NEW}, ["a"], source)[0].copies
    assert (copy.digest, copy.earlier_tag) == (NEW, "x" * 111 + "-was-aaaaaaaaaaaa")


@pytest.mark.parametrize("source", [DOWN, None, OLD])
def test_a_full_mirror_needs_no_source(source):
    found, _ = planned({PULLED: OLD, SOURCE: source}, ["a"])
    assert (found.copies, found.obstacles, bool(found.not_compared)) == ([], [], source is DOWN)


@pytest.mark.parametrize(
    ("answers", "complaint"),
    [
        ({}, "its source has no such image"),
        ({SOURCE: DOWN}, "cannot be fetched"),
        ({PULLED: DOWN}, "cannot use mirror"),
    ],
)
def test_an_image_that_is_not_to_be_had_is_an_obstacle(answers, complaint):
    [(_, problem)] = planned(answers)[0].obstacles
    assert complaint in problem.message


def test_two_sources_may_not_share_a_name_in_the_mirror():
    uses = [(image, "target.trainer", None) for image in ("team/x", "docker.io/team/x:latest", "ghcr.io/team/x")]
    assert list(filling.collisions(needs.listed(uses[:2], MIRRORS))) == []
    [problem] = filling.collisions(needs.listed(uses, MIRRORS))
    assert "docker.io/team/x:latest and ghcr.io/team/x:latest" in problem.message


@pytest.mark.parametrize(
    ("image", "held", "is_fatal"),
    [(SOURCE, False, True), (SOURCE, True, False), ("team/x:1", False, False), ("localhost:5000/x", False, False)],
)
def test_a_missing_image_is_refused_only_where_the_run_is_sure_to_fail(image, held, is_fatal):
    assert missing("a", image, may_be_cached=held, is_mirrored=False)[1] is is_fatal
