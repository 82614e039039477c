import json
import socket

import pytest
from launch_machines import ended_on

from tests.support import until, webhook
from trainup.node.launch import notices
from trainup.node.launch.workers import processes


def told(hook, count):
    until(lambda: len(hook.notices) >= count)
    return [(each["state"], each["attempt"]) for each in hook.notices]


def test_two_machines_post_each_notice_once_with_no_secret(machines, group):
    source = """
    rank or note("metrics.json", {"loss": float("nan") if attempt > 1 else 0.25, "key": os.environ["TOKEN"]})
    attempt == 1 and rank and sys.exit(f"<!channel> {os.environ['TOKEN']} & more")
    attempt == 1 and time.sleep(600)
    """
    with webhook.listening() as hook:
        for rank, machine in enumerate(machines):
            machine.start(source, ranks=[rank], restarts=1, webhook=hook.url, secretEnv={"TOKEN": "stilt-3"}, **group)
        ended_on(machines)

        assert told(hook, 2) == [("restarted", 1), ("succeeded", 2)]
    restarted, succeeded = hook.notices
    assert "The command on node 1 (beta) exited with code 1" in restarted["cause"]
    assert succeeded["text"] == "trainup: the job train of demo/dev has succeeded (attempt 2).\nloss=nan key=[secret]"
    assert "stilt-3" not in json.dumps(hook.notices)
    assert not [file for file in machines[0].root.rglob("*") if file.is_file() and b"avocet" in file.read_bytes()]


def test_text_from_a_job_is_no_markup_for_slack(machine):
    body = notices.body(machine.request(), "failed", "<!channel> a & b" + "x" * 9000 + "the end", 1, {})

    assert "&lt;!channel&gt; a &amp; b" in body["text"] and "the end" in body["text"] and len(body["text"]) < 3000


def test_a_stopped_run_posts_nothing(machine):
    with webhook.listening() as hook:
        machine.start("ready(); time.sleep(600)", webhook=hook.url)
        machine.noted("ready-1-0")
        machine.stop()
        machine.start("sys.exit(3)", webhook=hook.url, runId="second")

        assert told(hook, 1) == [("failed", 1)] and hook.notices[0]["execution"] == 2


def test_node_1_posts_the_failure_if_node_0_is_lost(machines, group):
    with webhook.listening() as hook:
        for rank, machine in enumerate(machines):
            machine.start("block()", ranks=[rank], webhook=hook.url, **group)
        machines[1].noted("ready-1-1")
        launcher = machines[0].noted("ready-1-0")["parent"]
        processes.kill_all("no tag", [processes.parents("no tag", [launcher])[launcher]])

        assert told(hook, 1) == [("failed", 1)] and "lost node 0" in hook.notices[0]["cause"]


def test_a_busy_webhook_is_tried_again_with_the_login_in_its_url(machine):
    with webhook.listening(503) as hook:
        machine.start(webhook=hook.url.replace("//", "//ann:a%40b@"))

        assert told(hook, 1) == [("succeeded", 1)] and hook.logins == ["Basic YW5uOmFAYg=="]
    assert "does not take the notice: HTTP status 503." in machine.log()


def test_a_webhook_that_never_answers_holds_up_neither_a_restart_nor_the_end(machine):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        machine.start("sys.exit(attempt == 1)", restarts=1, webhook=f"http://127.0.0.1:{silent.getsockname()[1]}/")

        ended = machine.ended()

        calls = [silent.accept()[0] for _ in range(2)]
        for call in calls:
            call.settimeout(0.05)
            with call, pytest.raises(TimeoutError):  # it is still waiting for the answer
                while call.recv(4096):
                    pass
    assert (ended.state, ended.attempt) == ("succeeded", 2)
