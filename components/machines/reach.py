"""Looks at all hosts at once, each over one connection that stays open for further questions."""

import atexit
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from ..node.provision.system import FORMAT, Json
from ..spec.base import reveal
from ..spec.machines import MAX_HOSTS, Host
from .errors import HostError
from .ssh import route
from .ssh.session import Session

T = TypeVar("T")


@dataclass(frozen=True)
class Facts:
    machine: str
    login: str
    folder: str
    reached_at: str | None
    addresses: Mapping[str, str]
    gpus: tuple[str, ...]
    filled: tuple[str, ...]
    """Those of the folders asked about that hold files of the host's own."""
    parts: Mapping[str, Json]
    """What the stack has on the host: each part's kind and request."""
    agent: str | None
    other_names: tuple[str, ...]
    """Hosts of this stack whose folders lie beside this one's, as they do in a shared home."""

    @property
    def identity(self) -> str:
        """Under another identity, none of the stack's records would be found."""
        return f"{self.machine} {self.login} {self.folder}"


@dataclass(eq=False)
class Remote:
    """A host, as one stack (PROJECT/STACK) sees it. Nothing is dialled before the first call."""

    name: str
    settings: Host
    stack: str
    root: Path = field(default_factory=Path.cwd)
    """The folder that relative paths in the settings start from."""
    folders_of_interest: tuple[str, ...] = ()
    reviews: dict[str, Json] = field(default_factory=dict, init=False)
    """The host's answers about parts, by name."""
    _spares: list[Session] = field(default_factory=list, init=False)

    @cached_property
    def session(self) -> Session:
        session = Session(route.resolve(self.settings, self.root))
        atexit.register(session.close)
        return session

    @cached_property
    def facts(self) -> Facts:
        found = self.call("look", paths=self.folders_of_interest)
        return Facts(
            machine=found["machine"],
            login=found["login"],
            folder=found["folder"],
            reached_at=found["reachedAt"],
            addresses=found["addresses"],
            gpus=tuple(found["gpus"]),
            filled=tuple(found["filled"]),
            parts=found["parts"],
            agent=found["agent"],
            other_names=tuple(found["otherNames"]),
        )

    @property
    def address(self) -> str:
        """Where the other hosts reach it: by default, the address at which it accepted our login."""
        return self.settings.training_address or self.facts.reached_at or self.session.hop.address

    def message(self, **fields: Any) -> Json:
        """What every request to this host starts with."""
        settings = self.settings
        message = {"format": FORMAT, "stack": self.stack, "host": self.name}
        message |= {"workDir": settings.work_dir, "sudo": settings.sudo}
        password = reveal(settings.sudo_password or settings.password)
        if settings.sudo and password:
            message["sudoPassword"] = password
        return message | fields

    def call(self, verb: str, timeout: float = 120, **fields: Any) -> Json:
        return self.session.call(verb, self.message(**fields), (), timeout)

    def glance(self, verb: str) -> Json:
        """For a question that somebody is waiting on: a host that is off must show as such within seconds."""
        return self.session.call(verb, self.message(), timeout=30, connect_timeout=5)

    @contextmanager
    def apart(self) -> Iterator[Callable[..., Json]]:
        """Gives `call(verb, data=(), **fields)` for work of any length, on a connection of its own."""
        try:
            session = self._spares.pop()
        except IndexError:
            session = Session(self.session.hop)
            atexit.register(session.close)
        try:
            yield lambda verb, data=(), **fields: session.call(verb, self.message(**fields), data, None)
        finally:
            # One is kept, since a start takes several such steps in a row.
            if self._spares:
                session.close()
            else:
                self._spares.append(session)


def on_each(remotes: Iterable[Remote], work: Callable[[Remote], T]) -> dict[str, T | HostError]:
    """Work on all hosts at once, so that any number of dead ones costs one timeout."""

    def guarded(remote: Remote) -> T | HostError:
        try:
            return work(remote)
        except HostError as error:
            return error

    named = {remote.name: remote for remote in remotes}
    with ThreadPoolExecutor(MAX_HOSTS) as pool:
        return dict(zip(named, pool.map(guarded, named.values()), strict=True))
