"""Calls a back end as the `trainup` command does, in the project's folder and so inside the lab if there is one.

`driver.py METHOD [JOB [EXECUTION [ARGUMENT...]]]` prints the result as JSON, on its last line.
"""

import json
import sys
from dataclasses import fields

from trainup.cli import stacks
from trainup.node.protocol import to_json

method, job, execution, *arguments = sys.argv[1:] + [None] * (4 - len(sys.argv))
backend = stacks.observed(None).backend


def plain(status):
    return {each.name: to_json(getattr(status, each.name)) for each in fields(status) if each.name != "native"}


def read_logs(status, tail=None):
    texts, cursor = {}, None
    while True:
        batch = backend.logs(status, cursor, tail and int(tail))
        cursor = batch.cursor
        for rank, text in batch.texts.items():
            texts[rank] = texts.get(rank, "") + text
        if not batch.more:
            return {"texts": texts, "after": dict(backend.logs(status, cursor).texts)}


if method == "list":
    result = [plain(each) for each in backend.list(job).executions]
else:
    [status] = [each for each in backend.list(job).executions if each.execution == int(execution)]
    result = {
        "events": lambda: to_json(backend.events(status)),
        "logs": lambda *tail: read_logs(status, *tail),
        "exec": lambda rank, *command: backend.exec(status, int(rank), command),
        "stop": lambda: plain(backend.stop(status)),
    }[method](*arguments)
assert "pulumi" not in sys.modules, "a back end needs no Pulumi"
print("\n" + json.dumps(result))
