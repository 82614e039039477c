"""`trainup:mirrors`: a registry, a path in one, or `*`, mapped to where its images really are."""

from collections.abc import Iterator, Mapping

from .references import DOCKER_HUB, InvalidImageError, canonical_registry, parse

EVERY_REGISTRY = "*"


def rewrite(image: str, mirrors: Mapping[str, str]) -> str:
    """The name to pull `image` by. The longest matching key wins; no match changes nothing.

    An image that is already in a mirror stays there, so rewriting twice is harmless.
    """
    if not mirrors:
        return image
    found = parse(image)
    if is_in_a_mirror(image, mirrors):
        return image
    by_source = {_canonical(source): mirror.rstrip("/") for source, mirror in mirrors.items()}
    if matches := [source for source in by_source if _within(found.name, source)]:
        source = max(matches, key=len)
        mirror, rest = by_source[source], found.name.removeprefix(source)
        if not rest and "/" not in mirror:
            # A registry's host alone would be read as an image on Docker Hub.
            rest = "/" + found.path.rpartition("/")[2]
        return mirror + rest + found.version
    if EVERY_REGISTRY in by_source:
        return f"{by_source[EVERY_REGISTRY]}/{found.path}{found.version}"
    return image


def is_in_a_mirror(image: str, mirrors: Mapping[str, str]) -> bool:
    name = parse(image).name
    places = [_canonical(mirror) for mirror in mirrors.values()]
    # As an image's whole name, docker.io/x is short for docker.io/library/x.
    short = name.replace(f"{DOCKER_HUB}/library/", f"{DOCKER_HUB}/", 1) if name.count("/") == 2 else name
    return any(_within(name, place) or (short == place and place.startswith(f"{DOCKER_HUB}/")) for place in places)


def validate(mirrors: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Yield (key, what is wrong, remedy) for each entry that `rewrite` could not use."""
    for source, mirror in mirrors.items():
        for place in (mirror,) if source == EVERY_REGISTRY else (source, mirror):
            if "://" in place:
                bare = place.split("://", 1)[1].rstrip("/")
                yield source, f"{place!r} is a URL, and image names have none.", f"Write {bare}."
            elif not _is_place(place):
                yield (
                    source,
                    f"{place!r} does not begin with a registry's host name, or is not a valid path.",
                    "Write it like docker.io or registry.example.com:2443/team, with no tag.",
                )


def _is_place(text: str) -> bool:
    try:
        return parse(f"{text.rstrip('/')}/a/b").name == f"{_canonical(text)}/a/b"
    except InvalidImageError:
        return False


def _canonical(place: str) -> str:
    host, slash, path = place.rstrip("/").partition("/")
    return canonical_registry(host) + slash + path


def _within(name: str, place: str) -> bool:
    return f"{name}/".startswith(f"{place}/")
