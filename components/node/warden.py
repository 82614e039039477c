"""The main process of a run's warden, which removes the run's pods from a machine that is lost.

Only its kubelet can end a pod, so one on a silent machine stays Terminating for ever. Neither JobSet nor the Training
Operator replaces it until it is gone. The warden acts only on pods that the cluster has decided to delete.
"""

from __future__ import annotations

import http.client
import json
import os
import ssl
import sys
import time
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from .protocol import Json

OVERDUE_SECONDS = 30
"""After the end of a pod's grace period. A kubelet that lives needs a few seconds."""
_LOOKS_EVERY = 10
# The warden starts first.
_AWAITS_WORKLOAD_FOR = 600
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TRACKING = "batch.kubernetes.io/job-tracking"


class Api:
    def __init__(self) -> None:
        self.now = 0.0  # by the server's clock, which also stamps the deletions
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(_ACCOUNT / "ca.crt")

    def call(self, method: str, path: str, body: Json | None = None, accept: str = "*/*") -> Any:
        """None if the object is gone, or another has taken its name."""
        return json.loads(self.text(method, path, body, accept) or "null")

    def text(self, method: str, path: str, body: Json | None = None, accept: str = "*/*") -> str | None:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
        headers = {
            "Authorization": f"Bearer {(_ACCOUNT / 'token').read_text()}",  # the kubelet renews it
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "Accept": accept,
        }
        connection = http.client.HTTPSConnection(host, port, context=self._tls, timeout=30)
        try:
            connection.request(method, path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        finally:
            connection.close()
        if response.status in (404, 409):
            return None
        if response.status >= 300:
            raise OSError(f"{method} {path}: {response.status} {text}")
        self.now = parsedate_to_datetime(response.headers["Date"]).timestamp()
        return text


def is_overdue(pod: Json, now: float) -> bool:
    due = pod["metadata"].get("deletionTimestamp")
    return bool(due) and now > datetime.strptime(due, "%Y-%m-%dT%H:%M:%S%z").timestamp() + OVERDUE_SECONDS


def _unfinished(api: Api, namespace: str, selector: str) -> list[Json]:
    query = urlencode({"labelSelector": selector, "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"})
    return list((api.call("GET", f"/api/v1/namespaces/{namespace}/pods?{query}") or {}).get("items") or [])


def _fail_its_job(api: Api, pod: Json) -> None:
    """A Job holds on to a pod until it has seen it end. One that has failed lets go, and JobSet counts a restart."""
    about = pod["metadata"]
    for owner in about.get("ownerReferences", []) if _TRACKING in about.get("finalizers", []) else []:
        path = f"/apis/batch/v1/namespaces/{about['namespace']}/jobs/{owner['name']}"
        job = api.call("GET", path)
        if job and job["metadata"]["uid"] == owner["uid"]:
            unchanged = {"resourceVersion": job["metadata"]["resourceVersion"]}
            api.call("PATCH", path, {"metadata": unchanged, "spec": {"activeDeadlineSeconds": 1}})


def _remove(api: Api, pod: Json) -> None:
    about = pod["metadata"]
    print(f"Removing {about['name']}: the machine {pod['spec'].get('nodeName')} has not ended it.", flush=True)
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": about["uid"]}}
    api.call("DELETE", f"/api/v1/namespaces/{about['namespace']}/pods/{about['name']}", options)


def _has_ended(workload: Json) -> bool:
    conditions = workload.get("status", {}).get("conditions") or []
    return any(each["type"] in ("Complete", "Succeeded", "Failed") and each["status"] == "True" for each in conditions)


def main() -> int:
    namespace, workload_path, of_run, of_wardens = sys.argv[1:]
    api, awaited_until = Api(), time.monotonic() + _AWAITS_WORKLOAD_FOR
    while True:
        try:
            # An earlier warden may have been on that machine too.
            for pod in _unfinished(api, namespace, of_wardens):
                if is_overdue(pod, api.now):
                    _remove(api, pod)
            pods = _unfinished(api, namespace, of_run)
            for pod in pods:
                if is_overdue(pod, api.now):
                    _fail_its_job(api, pod)
                    _remove(api, pod)
            if pods:
                awaited_until = 0
            else:
                workload = api.call("GET", workload_path)
                if _has_ended(workload) if workload else time.monotonic() > awaited_until:
                    return 0
        except (OSError, http.client.HTTPException) as error:
            print(f"Will try again: {error}", flush=True)
        time.sleep(_LOOKS_EVERY)
