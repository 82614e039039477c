"""The waiter of one job or sweep on Kubernetes. It creates each run's workload, which the run's record holds.

The cluster hands out the GPUs. This only waits for earlier jobs, and for a slot in the sweep.
"""

from __future__ import annotations

import http.client
import json
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

from ..pod_files import LONG_REPORT, NEEDS_FILE
from ..protocol import Earlier, Event, Json, Need, from_json, to_json
from ..warden import Api
from . import needs

QUEUE = "trainup/queue"
"""A label that names the waiter of a run."""
SUBMITTED, ENDING, WAITS, REPORTS = (f"trainup/{name}" for name in ("submitted", "ending", "waits", "reports"))
_OUTCOME = "trainup/outcome"
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


@dataclass
class _Run:
    about: Json  # the metadata of its record
    path: str  # of its kind of workload
    needs: str  # as JSON
    terms: Json  # `slots`, `at`, and whether it `startsAlone` or `isGang`
    has_launcher: bool

    @property
    def name(self) -> str:
        return str(self.about["name"])

    def note(self, key: str) -> Any:
        return json.loads(self.about.get("annotations", {}).get(key, "null"))


def _end_of(workload: Json) -> Json | None:
    conditions = workload.get("status", {}).get("conditions") or []
    ends = (each for each in conditions if each["type"] in ("Complete", "Succeeded", "Failed"))
    return next((each for each in ends if each["status"] == "True"), None)


class Waiter:
    def __init__(self, namespace: str, of_stack: str, name: str) -> None:
        self._api, self._namespace, self._of_stack, self._name = Api(), namespace, of_stack, name
        self._core = f"/api/v1/namespaces/{namespace}"
        self._records: dict[str, Json] = {}
        self._runs: dict[str, _Run] = {}
        self._workloads: dict[str, dict[str, Json]] = {}
        self._outcomes: dict[str, Json | None] = {}

    def step(self) -> bool:
        """Returns whether there is more to do."""
        listed = self._list(f"{self._core}/configmaps", f"{self._of_stack},trainup/part=record", _ONLY_METADATA)
        self._records = {each["metadata"]["name"]: each["metadata"] for each in listed}
        self._workloads, self._outcomes = {}, {name: each for name, each in self._outcomes.items() if each}
        own = (self._run(name) for name, about in self._records.items() if about["labels"].get(QUEUE) == self._name)
        runs = sorted(
            (each for each in own if each and not each.note(ENDING)), key=lambda each: each.terms.get("at", 0)
        )
        going = [each for each in runs if each.note(SUBMITTED) and self._goes_on(each)]
        held = [each for each in runs if each.terms and not each.note(SUBMITTED)]
        # Two runs of several pods could each get a part of the GPUs, and wait for the rest for ever.
        unplaced = next((each for each in going if each.terms.get("startsAlone") and not self._is_placed(each)), None)
        judge = lru_cache(maxsize=None)(self._judge)  # the trials of a sweep have the same needs
        for run in held:
            met, text, is_blocked = judge(run.needs)
            if met is not None and len(going) >= (run.terms.get("slots") or len(runs)):
                text = f"waits for another trial of {run.terms['sweep']} to end"
            elif met is not None and unplaced:
                text = "waits for GPUs: earlier trials come first"
            elif met is not None:
                text, is_blocked = self._release(run, met), True
                going += [] if text else [run]
                unplaced = run if run.terms["startsAlone"] and not text else None
            if text and run.note(WAITS) != [text, is_blocked]:
                self._annotate(run.name, WAITS, [text, is_blocked])
        return bool(held) or any(each.terms.get("isGang") for each in going)

    def _judge(self, wanted: str) -> needs.Verdict:
        return needs.judge([from_json(Need, each) for each in json.loads(wanted)], self._outcome)

    def _list(self, path: str, selector: str, accept: str = "application/json") -> list[Json]:
        found = self._api.call("GET", f"{path}?{urlencode({'labelSelector': selector})}", accept=accept)
        return list((found or {}).get("items") or [])

    def _annotate(self, record: str, key: str, value: object) -> None:
        self._api.call(
            "PATCH", f"{self._core}/configmaps/{record}", {"metadata": {"annotations": {key: json.dumps(value)}}}
        )

    def _content(self, name: str) -> Json | None:
        found = self._api.call("GET", f"{self._core}/configmaps/{name}") or {}
        for text in found.get("data", {}).values():  # the record, and its copy
            with suppress(ValueError):
                return dict(json.loads(text))
        return None

    def _run(self, name: str) -> _Run | None:
        if name not in self._runs and (content := self._content(name)):
            workload = content["workload"]
            path = f"/apis/{workload['apiVersion']}/namespaces/{self._namespace}/{workload['kind'].lower()}s"
            terms = content.get("terms") or {}
            wanted = sys.intern(json.dumps(terms.pop("needs", ())))
            self._runs[name] = _Run({}, path, wanted, terms, bool(content.get("cwd")))
        if run := self._runs.get(name):
            run.about = self._records[name]
        return run

    def _workload(self, run: _Run) -> Json | None:
        """Listed after the records, so one that is missing for a run that was submitted has been deleted."""
        if run.path not in self._workloads:
            self._workloads[run.path] = {
                each["metadata"]["name"]: each for each in self._list(run.path, self._of_stack)
            }
        return self._workloads[run.path].get(run.name)

    def _pods(self, run: _Run) -> list[Json]:
        return self._list(f"{self._core}/pods", f"trainup/run={run.name}")

    def _is_placed(self, run: _Run) -> bool:
        return sum("nodeName" in each["spec"] for each in self._pods(run)) >= int(run.terms["nodes"])

    def _goes_on(self, run: _Run) -> bool:
        """Volcano would reserve room for a gang that has failed until its workload is gone."""
        end = (workload := self._workload(run)) and _end_of(workload)
        if end and end["type"] == "Failed" and run.terms.get("isGang"):
            died = {"rank": 0, "state": "failed", "attempt": 1, "cause": end.get("message", ""), "at": self._api.now}
            reports = self._reports(run)
            failures = [each for each in reports if each["state"] == "failed"] or [{**died, "attempt": _last(reports)}]
            self._annotate(run.name, REPORTS, [{**each, "final": True} for each in failures[:2]])
            self._api.call("DELETE", f"{run.path}/{run.name}", {"propagationPolicy": "Background"})
        return bool(workload and not end)

    def _reports(self, run: _Run) -> list[Json]:
        """What its nodes left on ending, in their last attempt."""
        found = []
        for pod in self._pods(run):
            for container in pod.get("status", {}).get("containerStatuses", []):
                with suppress(KeyError, ValueError, TypeError):
                    report = json.loads(container["state"]["terminated"]["message"])
                    if report.get("shortened"):
                        query = urlencode({"container": container["name"], "tailLines": 20})
                        log = self._api.text("GET", f"{self._core}/pods/{pod['metadata']['name']}/log?{query}") or ""
                        report = json.loads(log.rpartition(LONG_REPORT)[2])
                    found.append({"attempt": report["attempt"], **report})
        return sorted((each for each in found if each["attempt"] == _last(found)), key=lambda each: each["rank"])

    def _outcome(self, earlier: Earlier) -> Json | None:
        if earlier.launch_id not in self._records:
            return needs.outcome(needs.CLOSED, {})
        if earlier.launch_id not in self._outcomes:
            run = self._run(earlier.launch_id)
            self._outcomes[earlier.launch_id] = self._outcome_of(run) if run else None
        return self._outcomes[earlier.launch_id]

    def _outcome_of(self, run: _Run) -> Json | None:
        if ending := run.note(ENDING):
            return _told(ending["state"], [ending])
        if noted := run.note(_OUTCOME):
            return dict(noted)
        if not run.note(SUBMITTED) and run.terms:
            return None
        if not (workload := self._workload(run)):
            return needs.outcome("failed" if run.note(REPORTS) else "stopped", {}) if run.note(SUBMITTED) else None
        if not (end := _end_of(workload)) or end["type"] == "Failed":
            return end and needs.outcome("failed", {})
        reports = self._reports(run)
        if QUEUE in run.about["labels"] and run.has_launcher and not any(each["rank"] == 0 for each in reports):
            return None  # its pods are gone, and the next `up` reads its metrics from the volume
        self._annotate(run.name, _OUTCOME, found := _told("succeeded", reports))
        return found

    def _release(self, run: _Run, met: list[Need]) -> str:
        """Returns why it could not."""
        if not (content := self._content(run.name)):
            return "its record is gone."
        self._api.call(
            "PATCH", f"{self._core}/configmaps/{run.name}-launcher", {"data": {NEEDS_FILE: json.dumps(to_json(met))}}
        )
        try:
            if not (
                self._api.call("POST", run.path, content["workload"]) or self._api.call("GET", f"{run.path}/{run.name}")
            ):
                return f"the cluster has no {content['workload']['kind']}s."
        except OSError as error:
            return f"the cluster refuses its {content['workload']['kind']}: {str(error)[-600:]}"
        self._annotate(run.name, SUBMITTED, True)
        # It may have been stopped meanwhile.
        record = self._api.call("GET", f"{self._core}/configmaps/{run.name}")
        if not record or ENDING in record["metadata"]["annotations"]:
            self._api.call("DELETE", f"{run.path}/{run.name}", {"propagationPolicy": "Background"})
        return ""


def _last(reports: list[Json]) -> int:
    return int(max((each["attempt"] for each in reports), default=1))


def _told(state: str, reports: list[Json]) -> Json:
    events = [from_json(Event, event) for each in reports for event in each.get("events", ())]
    return needs.outcome(
        state, needs.metrics_in(next((each["metrics"] for each in reports if each["metrics"]), None), events)
    )


def main() -> None:
    waiter = Waiter(*sys.argv[1:])
    while True:
        began = time.monotonic()
        try:
            if not waiter.step():
                return
        except (OSError, http.client.HTTPException) as error:
            print(f"Will try again: {error}", flush=True)
        time.sleep(min(30, max(1, 5 * (time.monotonic() - began))))
