"""Gets a built image to where its target takes it from. Building is the last resort."""

import json
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..folders import cache_folder, scratch
from ..node.provision.files import CHUNK
from ..node.provision.images import content_digest
from ..spec.problems import Refusal, refusal
from . import build_environment, build_stack, recipes
from .access import Access
from .build_stack import BuildError
from .builds import Build
from .crane import Crane
from .engine import Engine, Stored
from .mirrors import rewrite
from .references import parse, pinned

_DISTRUST = re.compile("x509:|HTTP response to HTTPS")
_REMEDIES = (
    (_DISTRUST, "Under trainup:registries, give the registry its ca, or insecure: true if it serves plain HTTP."),
    ("no space left", "Free some of Docker's disk, as with `docker builder prune`."),
    ("exec format error", "This engine cannot run that platform's programs. Set platform, or DOCKER_HOST to another."),
    ("CERTIFICATE_VERIFY_FAILED|Certificate verification failed", "Name the mirror's certificate under mirrors.ca."),
    ("No matching distribution|Unable to locate package", "Check the package's name, and that its mirror answers."),
    ("(?i)unauthorized|access denied|denied:|no basic auth|authentication is", "Check trainup:registries' login."),
    ("failed to (resolve source|create LLB)", "Check the base image's name, or name a mirror under trainup:mirrors."),
)


@dataclass(frozen=True)
class Source:
    """One way to an image. Finding it has changed nothing."""

    work: str | None
    """What `carry_out` does, as in "built and pushed"; None if the image is in place."""
    carry_out: Callable[[], str]
    """Returns the image's digest."""


@dataclass(frozen=True)
class Builder:
    """Its methods, and those of what they return, raise Refusal."""

    build: Build
    mirrors: Mapping[str, str]
    access: Access
    require_plugin: Callable[[str], object]
    progress: Callable[[str], None] = lambda _: None

    def for_registry(self, name: str, promoted: str | None = None) -> Source:
        """`promoted` is the digest that the image had in an earlier stack, and nothing else will do."""
        with self._as_ours():
            if parse(name).registry not in self.access.unseen and (found := self._look_up(name, promoted)):
                return Source(None, lambda: found)
            if (content := archived_content(self.build)) and promoted in (None, content):
                return self._source(f"pushed to {name}", lambda: self._push_archive(self.build.archive, name))
            if stored := self._stored(promoted):
                return self._source(f"pushed to {name}", lambda: self._push(stored, name))
            return self._source(f"built and pushed to {name}", lambda: self._build_and_push(name))

    def for_hosts(self, on_hosts: set[str | None], promoted: str | None = None) -> Source:
        """`on_hosts` is the content that each host has under the image's name. After this, `stream` can give it."""
        with self._as_ours():
            common = next(iter(on_hosts)) if len(on_hosts) == 1 else None
            at_hand = (each for each in (common, archived_content(self.build)) if each and promoted in (None, each))
            if content := next(at_hand, None):
                return Source(None, lambda: content)
            if stored := self._stored(promoted):
                return Source(None, lambda: stored.content)
            return self._source("built", lambda: self._build(self.build.local_name).content)

    @cached_property
    def _engine(self) -> Engine:
        return Engine.find()

    @cached_property
    def _crane(self) -> Crane:
        return Crane(self.access)

    @cached_property
    def _proxies(self) -> dict[str, str]:
        return build_environment.proxies(self._engine.host, self.build.image.args)

    def _look_up(self, name: str, promoted: str | None) -> str | None:
        if promoted and self._crane.digest(pinned(name, promoted)):
            return promoted
        found = self._crane.digest(name)
        if found and promoted:
            # An image that ran from no registry is known by its content.
            words = ["config", f"--platform={self.build.image.platform}", pinned(name, found)]
            layers = json.loads(self._crane.run(words, [name]))["rootfs"]["diff_ids"]
            return found if content_digest(layers) == promoted else None
        return found

    def _stored(self, promoted: str | None) -> Stored | None:
        if not promoted:
            return self._engine.stored(self.build.local_name)
        with suppress(Refusal):
            stored = self._engine.stored(self.build.local_name)
            if stored and promoted in (stored.content, *(each.partition("@")[2] for each in stored.digests)):
                return stored
        raise refusal(
            "",
            f"the earlier stack ran it as {promoted}, which is not here, and a new build would not be what was tested.",
            "Run this on the machine that built it, or copy it into this stack's registry with `crane copy`.",
        )

    def _build_and_push(self, name: str) -> str:
        stored = self._build(name)
        pushed = (each.partition("@")[2] for each in stored.digests if parse(each).name == parse(name).name)
        return next(pushed, None) or self._push(stored, name)

    def _build(self, name: str) -> Stored:
        self.require_plugin("docker")
        try:
            try:
                whole = self._attempt(name, self.build.dockerfile(self.mirrors))
            except BuildError as error:
                if not (_DISTRUST.search(str(error)) and (fetched := self._fetch_bases())):
                    raise
                whole = self._attempt(name, self.build.dockerfile(self.mirrors, fetched))
        except BuildError as error:
            said = self._masked(str(error)).replace("\n", "\n    ")
            raise refusal("", f"the build failed:\n    {said}", _remedy(said)) from None
        self._engine.run("tag", name, self.build.local_name)
        stored = self._engine.stored(name)
        assert stored
        return stored if whole else replace(stored, digests=())

    def _attempt(self, name: str, dockerfile: str) -> bool:
        """False if the image was built and only its push failed."""
        images = [name, *(rewrite(base, self.mirrors) for base in self.build.bases)]
        before = self._engine.stored(name)
        registries = (parse(image).registry for image in images)
        with build_environment.variables(self.access, registries, self._engine.host, self._proxies) as variables:
            try:
                build_stack.run(self.build, dockerfile, name, variables, lambda line: self.progress(self._masked(line)))
            except BuildError:
                if self._engine.stored(name) == before:
                    raise
                return False
        return True

    def _fetch_bases(self) -> dict[str, str]:
        """For an engine that does not trust a registry that the stack does. Returns their names on the engine."""
        fetched = {}
        for base in self.build.bases:
            if self._is_trusted(image := rewrite(base, self.mirrors)):
                self.progress(f"fetching {image}")
                with scratch(cache_folder()) as folder:
                    self._crane.pull(image, self.build.image.platform, file := folder / "image.tar")
                    fetched[base] = self._engine.run("load", "--quiet", "--input", file).split()[-1]
        return fetched

    def _push(self, stored: Stored, name: str) -> str:
        self._engine.run("tag", stored.id, name)
        try:
            with self.access.environment([parse(name).registry]) as variables:
                return str(re.findall(r"digest: (\S+)", self._engine.run("push", name, environment=variables))[-1])
        except Refusal as error:
            said = self._masked(str(error))
            if not (_DISTRUST.search(said) and self._is_trusted(name)):
                raise refusal("", f"it was built, but cannot be pushed to {name}: {said}", _remedy(said)) from None
        with scratch(cache_folder()) as folder:
            self._engine.run("save", "--output", file := folder / "image.tar", name)
            return self._push_archive(file, name)

    def _push_archive(self, file: Path, name: str) -> str:
        return self._crane.run(["push", file, name], [name], self.progress).rpartition("@")[2].split()[0]

    def _is_trusted(self, image: str) -> bool:
        return parse(image).registry in {*self.access.authorities, *self.access.insecure}

    def _masked(self, text: str) -> str:
        for secret in (*recipes.secrets(self.build.image.mirrors), *build_environment.passwords(self._proxies)):
            text = text.replace(secret, "[secret]")
        return self.access.masked(text)

    def _source(self, work: str, carry_out: Callable[[], str]) -> Source:
        return Source(work, self._as_ours()(carry_out))

    @contextmanager
    def _as_ours(self) -> Iterator[None]:
        at = f"images.{self.build.name}"
        try:
            yield
        except Refusal as refused:
            raise Refusal(replace(each, path=each.path or at) for each in refused.problems) from None
        except OSError as error:
            raise refusal(at, f"{error}.", "Mend that on this machine, and try again.") from None


def archived_content(build: Build) -> str | None:
    if not build.archive.exists():
        return None
    try:
        with tarfile.open(build.archive) as archive:
            config = json.load(archive.extractfile("manifest.json"))[0]["Config"]  # type: ignore[arg-type]
            return content_digest(json.load(archive.extractfile(config))["rootfs"]["diff_ids"])  # type: ignore[arg-type]
    except (tarfile.TarError, LookupError, ValueError) as error:
        raise refusal("", f"{build.archive} is damaged: {error}.", "Delete it, or put it there again.") from None


def stream(build: Build, content: str) -> Iterator[bytes]:
    """The image as `docker load` takes it."""
    if archived_content(build) == content:
        with build.archive.open("rb") as file:
            yield from iter(lambda: file.read(CHUNK), b"")
    else:
        yield from Engine.find().save(build.local_name)


def _remedy(said: str) -> str:
    found = (remedy for sign, remedy in _REMEDIES if re.search(sign, said))
    return next(found, "`trainup render` shows the Dockerfile.")
