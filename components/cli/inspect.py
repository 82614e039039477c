"""`trainup inspect`."""

from ..spec.problems import refusal
from .stacks import Observed


def show(observed: Observed, job: str) -> None:
    job = observed.one(job)
    status = observed.started([job])[job]
    if status.ended or status.state == "queued" or not status.execution:
        kept = f"When it last hung, {status.stacks.text}. See {status.stacks.value['file']}." if status.stacks else ""
        raise refusal("", f"{job} is not running: its state is {status.state}.", kept)
    if not (text := observed.backend.inspect(status)):
        remedy = "See `trainup status`. A run that an earlier release of trainup started cannot be inspected."
        raise refusal("", f"The launcher of {job} on node 0 does not answer.", remedy)
    print(text, end="")
