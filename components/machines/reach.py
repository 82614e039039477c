"""Looks at all hosts at once, each over one connection that stays open for further questions."""

import atexit
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from pydantic.alias_generators import to_camel

from ..node.protocol import Json
from ..node.system import FORMAT
from ..spec.base import reveal
from ..spec.machines import MAX_HOSTS, Host
from ..spec.problems import refuse_any
from .errors import HostError, problems
from .ssh import handover, route
from .ssh.client import Login
from .ssh.session import Session

T = TypeVar("T")
# One for questions and one for long work, since a start takes several such steps in a row.
_KEPT_OPEN = 2


@dataclass(frozen=True)
class Facts:
    machine: str
    login: str
    folder: str
    reached_at: str | None
    addresses: Mapping[str, str]
    gpus: Sequence[str]
    """The UUIDs of those that runs may have."""
    gpu_trouble: Sequence[str]
    """If they cannot be told: why, and the remedy."""
    filled: Sequence[str]
    """Those of the folders asked about that hold files of the host's own."""
    parts: Mapping[str, Json]
    """What the stack has on the host: each part's kind and request."""
    agent: str | None
    other_names: Sequence[str]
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
    # Not cached_property: in Python 3.11 all instances share its lock, and so hosts would be dialled one by one.
    _hop: route.Hop | None = field(default=None, init=False)
    _facts: Facts | None = field(default=None, init=False)
    _login: Login | None = field(default=None, init=False)
    _handover: handover.Handover | None = field(default=None, init=False)
    _idle: list[Session] = field(default_factory=list, init=False)
    _turn: threading.Lock = field(default_factory=threading.Lock, init=False)

    @property
    def hop(self) -> route.Hop:
        self._hop = self._hop or route.resolve(self.settings, self.root)
        return self._hop

    @property
    def facts(self) -> Facts:
        if self._facts is None:
            found = self.call("facts.look", paths=self.folders_of_interest, gpus=self.settings.gpus)
            self._facts = Facts(*(found[to_camel(each.name)] for each in fields(Facts)))
        return self._facts

    @property
    def connection(self) -> dict[str, Any]:
        """What pulumi-command needs to log in as we did. Empty before the first call, or if it could not."""
        if self._login and not self._handover:
            self._handover = handover.of(self._login)
        return self._handover.connection if self._handover else {}

    def check_for_pulumi(self) -> None:
        """Raises HostError unless the host answers, and pulumi-command will be able to run commands on it."""
        if self.facts and not self.connection and self._handover and self._handover.obstacle:
            raise self._handover.obstacle

    @property
    def address(self) -> str:
        """Where the other hosts reach it: by default, the address at which it accepted our login."""
        return self.settings.training_address or self.facts.reached_at or self.hop.address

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
        with self._turn, self._session() as session:
            return session.call(verb, self.message(**fields), (), timeout)

    def glance(self, verb: str, **fields: Any) -> Json:
        """For a question that somebody is waiting on: a host that is off must show as such within seconds."""
        with self._turn, self._session() as session:
            return session.call(verb, self.message(**fields), timeout=30, connect_timeout=5)

    @contextmanager
    def apart(self) -> Iterator[Callable[..., Json]]:
        """Gives `call(verb, data=(), **fields)` for work of any length, which holds up no other call."""
        with self._session() as session:
            yield lambda verb, data=(), **fields: session.call(verb, self.message(**fields), data, None)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        """The one that was used last, or a new one if all are busy."""
        try:
            session = self._idle.pop()
        except IndexError:
            session = Session(self.hop)
            atexit.register(session.close)
        try:
            yield session
        finally:
            self._login = self._login or session.login
            if len(self._idle) < _KEPT_OPEN:
                self._idle.append(session)
            else:
                session.close()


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


def ask_all(remotes: Iterable[Remote], work: Callable[[Remote], T]) -> dict[str, T]:
    """As `on_each`, but raises one Refusal for all hosts that fail."""
    answers = on_each(remotes, work)
    refuse_any(problems(answers))
    return {name: answer for name, answer in answers.items() if not isinstance(answer, HostError)}


def ask(host: Remote, verb: str, **fields: Any) -> Json:
    return ask_all([host], lambda _: host.call(verb, **fields))[host.name]
