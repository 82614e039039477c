"""What `embedding/body.py` and `engine.py` rely on inside Pulumi's SDK. A new SDK may change it."""

import asyncio
import subprocess
import sys

from pulumi.runtime import stack, sync_await

from trainup.program.embedding import body


def after_the_body(rest, monkeypatch):
    """Runs a program as the SDK does. Returns what happened, first things first."""
    events, waiting = [], []

    async def wait(task):
        try:
            await body.finished(task)
            events.append("finished")
        except KeyError:
            events.append("failed")

    def program():
        waiting.append(asyncio.ensure_future(wait(asyncio.current_task())))
        rest(events)

    async def run():
        await asyncio.gather(stack.run_pulumi_func(program), return_exceptions=True)

    monkeypatch.setattr(stack, "wait_for_rpcs", lambda: waiting[0])
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(run())
    return events


def test_run_pulumi_func_still_keeps_the_bodys_error_in_its_frame(monkeypatch):
    assert after_the_body(lambda _: {}["oversight"], monkeypatch) == ["failed"]


def test_sync_await_is_still_what_pauses_the_body(monkeypatch):
    def rest(events):
        sync_await._sync_await(asyncio.sleep(0.05))
        events.append("last line")

    assert after_the_body(rest, monkeypatch) == ["last line", "finished"]


FAILING = """
import asyncio, pulumi
from trainup.program import engine

class Monitor(pulumi.runtime.mocks.MockMonitor):
    def RegisterResourceOutputs(self, request):
        print("saved", *request.outputs)
        return super().RegisterResourceOutputs(request)

    def SignalAndWaitForShutdown(self, request):
        print("the engine deletes")

def program():
    pulumi.export("runs", 1)
    engine.fail_at_the_end()

async def run():
    pulumi.runtime.configure(pulumi.runtime.Settings("project", "stack", Monitor(None), dry_run=False))
    await pulumi.runtime.run_in_stack(program)

asyncio.run(run())
"""


def test_a_failure_saves_the_outputs_and_does_not_tell_the_engine_that_all_went_well():
    done = subprocess.run([sys.executable, "-c", FAILING], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (32, "saved runs\n"), done.stderr
