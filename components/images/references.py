"""Image references, read as Docker reads them."""

from dataclasses import dataclass

DOCKER_HUB = "docker.io"
_DOCKER_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")


class InvalidImageError(ValueError):
    pass


@dataclass(frozen=True)
class Reference:
    registry: str
    path: str
    tag: str | None = None
    digest: str | None = None

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.path}"

    @property
    def version(self) -> str:
        """What follows the name: `:tag`, `@digest`, both or nothing."""
        return (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")

    def __str__(self) -> str:
        return self.name + self.version


def canonical_registry(host: str) -> str:
    return DOCKER_HUB if host.lower() in _DOCKER_HUB_ALIASES else host.lower()


def parse(text: str) -> Reference:
    """Read a reference, filling in what Docker Hub's short names leave out."""
    from docker_image import digest, reference  # Slow to import.

    host, slash, rest = text.partition("/")
    written = f"{DOCKER_HUB}/{rest}" if slash and canonical_registry(host) == DOCKER_HUB else text
    try:
        if text != text.strip():
            raise reference.ReferenceInvalidFormat("it begins or ends with white space")
        found = reference.Reference.parse_normalized_named(written)
    except (reference.InvalidReference, digest.InvalidDigest) as error:
        raise InvalidImageError(f"{text!r} is not an image name: {error}") from None
    return Reference(canonical_registry(found.domain()), found.path(), found["tag"], found["digest"])


def pinned(image: str, digest: str | None) -> str:
    """The image at that digest, wherever its tag points."""
    return f"{parse(image).name}@{digest}" if digest else image


def in_full(image: str) -> str:
    found = parse(image)
    return str(found if found.version else Reference(found.registry, found.path, "latest"))
