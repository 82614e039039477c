"""Seeded properties of `rewrite`.

Each reference is made from its parts and then spelt in one of Docker's ways. The oracle works on the parts alone,
so it shares no parsing with the product.
"""

import random
from collections import Counter
from typing import NamedTuple

import pytest

from trainup.images.mirrors import rewrite, validate
from trainup.images.references import parse

HUB = "docker.io"
HOSTS = [HUB, HUB, HUB, "ghcr.io", "ghcr.io:8443", "ghcr.io.example.com", "localhost", "localhost:5000", "box:5000"]
HOSTS += ["192.0.2.1", "192.0.2.1:443", "[2001:db8::1]:5000", "m.example.com", "m.example.com:2443"]
STEPS = ["library", "team", "teams", "a", "a-b", "c__d", "5000", "docker.io", "localhost"]
TAGS = ["", "", ":latest", ":5000", ":V1.2_b-c", ":sha256"]
DIGESTS = ["", "", "@sha256:" + "0f" * 32, "@sha512:" + "a1" * 64]
CASES = 150


class Image(NamedTuple):
    place: tuple[str, ...]
    """The host, and then the steps of the path."""
    version: str


def normal(place):
    return (HUB, "library", place[1]) if place[0] == HUB and len(place) == 2 else place


def is_under(place, top):
    return place[: len(top)] == top


def oracle(image: Image, mirrors: dict) -> tuple[Image, str]:
    if any(is_under(image.place, mirror) or image.place == normal(mirror) for mirror in mirrors.values()):
        return image, "in a mirror"
    for length in range(len(image.place), 0, -1):
        if mirror := mirrors.get(image.place[:length]):
            rest = image.place[length:]
            if not rest and len(mirror) == 1:
                return Image(normal(mirror + image.place[-1:]), image.version), "a whole name to a bare registry"
            return Image(normal(mirror + rest), image.version), "a path" if length > 1 else "a registry"
    if mirror := mirrors.get(("*",)):
        return Image(normal(mirror + image.place[1:]), image.version), "star"
    return image, "no match"


def some_place(chance, fewest):
    return (chance.choice(HOSTS), *chance.choices(STEPS, k=chance.choice([fewest, fewest, 1, 2, 4])))


def spelt(chance, place):
    host = chance.choice([HUB, f"index.{HUB}", f"registry-1.{HUB}"]) if place[0] == HUB else place[0]
    return "/".join([host.upper() if "." in host and chance.random() < 0.1 else host, *place[1:]])


def spelt_image(chance, image):
    host, *path = image.place
    if host == HUB and len(path) == 2 and path[0] == "library" and chance.random() < 0.6:
        path = path[1:]
    reads_as_a_host = len(path) > 1 and ("." in path[0] or path[0] == "localhost")
    short = host == HUB and not reads_as_a_host and chance.random() < 0.6
    return ("/".join(path) if short else spelt(chance, (host, *path))) + image.version


def cases(seed):
    chance = random.Random(seed)
    for _ in range(CASES):
        image = Image(normal(some_place(chance, 1)), chance.choice(TAGS) + chance.choice(DIGESTS))
        near = [image.place[: chance.randint(1, len(image.place))] for _ in range(2)]
        keys = chance.sample([*near, ("*",), some_place(chance, 0), some_place(chance, 0)], chance.randint(1, 3))
        mirrors = {key: some_place(chance, 0) for key in keys}
        written = {
            key[0] if key == ("*",) else spelt(chance, key) + chance.choice(["", "", "/"]): spelt(chance, mirror)
            + chance.choice(["", "", "/"])
            for key, mirror in mirrors.items()
        }
        yield image, mirrors, spelt_image(chance, image), written


@pytest.mark.parametrize("seed", range(10))
def test_every_reference_lands_where_the_oracle_says_and_stays_there(seed):
    for image, mirrors, text, written in cases(seed):
        expected, _ = oracle(image, mirrors)
        assert not list(validate(written))

        once = rewrite(text, written)

        assert str(parse(once)) == "/".join(expected.place) + expected.version, (text, written, once)
        assert rewrite(once, written) == once, (text, written)
        assert rewrite(text, dict(reversed(written.items()))) == once


def test_the_cases_reach_every_rule_and_every_kind_of_name():
    drawn = [case for seed in range(10) for case in cases(seed)]
    rules = Counter(oracle(image, mirrors)[1] for image, mirrors, _, _ in drawn)
    texts = [text for _, _, text, _ in drawn]

    assert len(rules) == 6
    assert min(rules.values()) > 30
    assert sum("/" not in text for text in texts) > 30
    assert sum(text.count("/") > 3 and "@" in text and ":5000/" in text for text in texts) > 10
