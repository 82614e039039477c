"""Posts to the stack's webhook when a run succeeds, fails, restarts or stalls."""

from __future__ import annotations

import json
import threading
import time
from contextlib import suppress
from typing import Callable

from ..errors import DamagedError
from ..protocol import HOPELESS, MISSED, WITHOUT_NODE_0, Event, Json, LaunchRequest
from ..store import Execution
from .output.writer import Log, Masker
from .recording.results import combined

_PAUSES = (1, 3, 10, 30, 120)
_ANSWERS_WITHIN = 10
# The run has ended by then, and has let go of its GPUs.
_LAST_IS_SENT_WITHIN = 5
_LONGEST_CAUSE = 2000
_METRICS_SHOWN = 8
_VERBS = {"succeeded": "has succeeded", "failed": "has failed", "restarted": "restarts", "stalled": "has stalled"}


def body(request: LaunchRequest, state: str, cause: str, attempt: int, metrics: Json) -> Json:
    """Slack shows `text`, and passes over the other keys."""
    if len(cause) > _LONGEST_CAUSE:
        cause = f"{cause[: _LONGEST_CAUSE // 4]}\n[...]\n{cause[-_LONGEST_CAUSE * 3 // 4 :]}"
    numbers = [(name, value) for name, value in metrics.items() if isinstance(value, (int, float, str))]
    shown = (f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}" for name, value in numbers)
    headline = f"trainup: the job {request.job} of {request.owner} {_VERBS[state]} (attempt {attempt})."
    parts = [headline, cause and f"```{cause}```", " ".join(each[:80] for each in list(shown)[:_METRICS_SHOWN])]
    text = "\n".join(filter(None, parts)).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    about = {"job": request.job, "stack": request.owner, "execution": request.execution, "attempt": attempt}
    return {"text": text, "format": 1, **about, "state": state, "cause": cause or None, "metrics": metrics}


def _post(url: str, content: Json) -> tuple[str, bool]:
    """Return what went wrong, without the URL, and whether the notice has surely not arrived."""
    import base64
    import http.client
    import urllib.error
    import urllib.parse
    import urllib.request

    parts, headers = urllib.parse.urlsplit(url), {"Content-Type": "application/json", "User-Agent": "trainup"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()}"
    try:
        post = urllib.request.Request(parts._replace(netloc=host).geturl(), json.dumps(content).encode(), headers)
        urllib.request.urlopen(post, timeout=_ANSWERS_WITHIN).close()
    except urllib.error.HTTPError as error:
        return f"HTTP status {error.code}", error.code == 429 or error.code >= 500
    except urllib.error.URLError as error:
        return getattr(error.reason, "strerror", None) or "no connection", True
    except (OSError, ValueError, http.client.HTTPException) as error:
        return f"no proper answer ({type(error).__name__})", False
    return "", False


class Webhook:
    """Each notice has a thread, so that no run waits for it."""

    def __init__(self, request: LaunchRequest, say: Callable[[str], object]) -> None:
        self._request, self._say = request, say
        self._threads: list[threading.Thread] = []

    def tell(self, state: str, cause: str, attempt: int, metrics: Json | None = None) -> None:
        if self._request.webhook:
            cause = Masker([*self._request.secret_env.values(), self._request.webhook]).mask_text(cause)
            content = body(self._request, state, cause, attempt, metrics or {})
            self._threads = [each for each in self._threads if each.is_alive()]
            self._threads.append(threading.Thread(target=self._send, args=(content, self._threads[-1:]), daemon=True))
            self._threads[-1].start()

    def _send(self, content: Json, earlier: list[threading.Thread]) -> None:
        for thread in earlier:
            thread.join(1)  # which keeps them in order
        for pause in (*_PAUSES, 0):
            problem, may_retry = _post(self._request.webhook, content)
            if problem and pause == _PAUSES[0]:
                self._say(f"The webhook of trainup:notify does not take the notice: {problem}.")
            if not may_retry:
                return
            time.sleep(pause)

    def finish(self) -> None:
        deadline = time.monotonic() + _LAST_IS_SENT_WITHIN
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))


class Notices(Webhook):
    """Of the events that this machine's first node writes from now on. Node 0 speaks for the run, while it is there."""

    def __init__(self, request: LaunchRequest, execution: Execution) -> None:
        self._execution, self._rank = execution, request.ranks[0]
        super().__init__(request, lambda text: Log(execution.log(self._rank), Masker(()), echo=False).say(text))
        self._known = self._events()

    def _events(self) -> list[Event]:
        with suppress(DamagedError):
            return self._execution.read_events(self._rank) if self._request.webhook and self._rank < 2 else []
        return []

    def poll(self) -> None:
        events = self._events() or self._known
        values = {each.kind: each.value or {} for each in events}
        metrics = combined(values.get("metrics", {}), values.get("readings", {}).get("metrics", {}))
        for event in events:
            if event not in self._known and (state := self._state_of(event)):
                self.tell(state, event.text, self._request.attempts_before + max(event.attempt, 1), metrics)
        self._known = events

    def _state_of(self, event: Event) -> str:
        if event.value == MISSED:
            return ""
        if event.kind == "failed":
            is_last = not self._request.restarts_outside or event.value == HOPELESS
            return "failed" if is_last and (self._rank == 0 or event.value == WITHOUT_NODE_0) else ""
        if event.kind == "stacks":
            return "stalled" if event.value["why"] == "stall" else ""
        return event.kind if self._rank == 0 and event.kind in ("succeeded", "restarted") else ""

    def finish(self) -> None:
        self.poll()
        super().finish()
