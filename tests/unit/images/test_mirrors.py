import random

import pytest

from trainup.images.mirrors import rewrite, validate
from trainup.images.references import InvalidImageError, parse

DIGEST = "sha256:" + "ab" * 32
MIRRORS = {
    "docker.io": "registry.example.com:2443",
    "ghcr.io": "registry.example.com:2443/ghcr/",
    "ghcr.io/kubeflow/trainer": "other.example.com/trainer",
}


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("alpine:3.10", "registry.example.com:2443/library/alpine:3.10"),
        ("alpine", "registry.example.com:2443/library/alpine"),
        ("pytorch/pytorch:2.7.1", "registry.example.com:2443/pytorch/pytorch:2.7.1"),
        ("index.docker.io/alpine", "registry.example.com:2443/library/alpine"),
        ("registry-1.docker.io/alpine", "registry.example.com:2443/library/alpine"),
        (f"ghcr.io/a/b/c:1@{DIGEST}", f"registry.example.com:2443/ghcr/a/b/c:1@{DIGEST}"),
        ("ghcr.io/kubeflow/trainer/mlx:v2", "other.example.com/trainer/mlx:v2"),
        ("ghcr.io/kubeflow/trainers:v2", "registry.example.com:2443/ghcr/kubeflow/trainers:v2"),
        ("ghcr.io:8443/a:1", "ghcr.io:8443/a:1"),
        ("localhost:5000/a", "localhost:5000/a"),
    ],
)
def test_rewrite(image, expected):
    assert rewrite(image, MIRRORS) == expected


def test_star_takes_every_registry_that_has_no_entry():
    mirrors = {"*": "all.example.com", "ghcr.io": "gh.example.com"}
    assert rewrite("nvcr.io/nvidia/jax:25", mirrors) == "all.example.com/nvidia/jax:25"
    assert rewrite("ghcr.io/a/b", mirrors) == "gh.example.com/a/b"


def test_rewriting_keeps_tag_and_digest_and_twice_changes_nothing():
    chance = random.Random(3)
    mirrors = {**MIRRORS, "*": "docker.io/team"}
    for _ in range(500):
        image = (
            chance.choice(["", "docker.io/", "ghcr.io/", "localhost/", "192.0.2.1:5000/"])
            + "/".join(chance.choices(["kubeflow", "trainer", "a-b", "c_d"], k=chance.randint(1, 4)))
            + chance.choice(["", ":v1.2", ":5000"])
            + chance.choice(["", f"@{DIGEST}"])
        )
        once = rewrite(image, mirrors)
        assert once != image
        assert parse(once).version == parse(image).version
        assert rewrite(once, mirrors) == once


@pytest.mark.parametrize("text", ["", "Torch", "a b", "a:", "a@sha256:12", "https://a.com/b", "a\n"])
def test_what_is_no_image_is_refused(text):
    with pytest.raises(InvalidImageError, match="not an image name"):
        parse(text)


@pytest.mark.parametrize(
    ("mirrors", "remedy"),
    [
        ({"docker.io": "https://registry.example.com/"}, "Write registry.example.com."),
        ({"docker.io": "mirror"}, "Write it like"),
        ({"pytorch": "registry.example.com"}, "Write it like"),
        ({"docker.io/library/alpine:3": "registry.example.com"}, "Write it like"),
    ],
)
def test_problems_in_the_map_are_named(mirrors, remedy):
    [(key, _, said)] = validate(mirrors)
    assert key in mirrors
    assert said.startswith(remedy)


def test_a_sound_map_has_no_mistakes():
    assert not list(validate({**MIRRORS, "*": "localhost:5000", "index.docker.io": "a.example.com"}))
