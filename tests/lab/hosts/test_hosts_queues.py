"""Stacks that want the same made-up GPUs, two on each of three hosts."""

import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import until

from . import checks, start
from .checks import waits_for

pytestmark = pytest.mark.slow
SEEDS = [
    pytest.param(int(seed), marks=[pytest.mark.extended] * bool(place))
    for place, seed in enumerate(os.environ.get("RACE_SEEDS", "1 2 3").split())
]


@pytest.fixture(scope="module")
def lab():
    with start("cpu-hosts") as lab:
        for host in lab.hosts.values():
            host.give_gpus(2)
        yield lab


@pytest.fixture
def stacks(lab, new_project):
    for host in lab.hosts.values():
        host.run(["rm", "-rf", "/var/tmp/race"])

    def new(name, **jobs):
        project = new_project(name)
        project.verbose = False
        project.volumes.clear()
        project.jobs.update(jobs)
        return project

    return new


def racer(name, seconds, gpu, hosts, **settings):
    about = {"resources": {"gpu": gpu}, "hosts": list(hosts), "nodes": len(hosts), "wait": "queued", "stopGrace": 1}
    return {"command": f"python racer.py {name} {seconds}", "code": "jobs", **about, **settings}


def notes(lab):
    files = {name: host.path("/var/tmp/race/notes") for name, host in lab.hosts.items()}
    lines = ((name, line) for name, file in files.items() if file.exists() for line in file.read_text().splitlines())
    return sorted(({**json.loads(line), "host": name} for name, line in lines), key=lambda each: each["at"])


def order(lab):
    return list(dict.fromkeys(each["name"] for each in notes(lab)))


def statuses(project):
    return json.loads(project.attempt("trainup", "status", "--json", errors=-1).stdout)


def claims(host):
    return int(
        host.run(["sh", "-c", "for f in /tmp/trainup-gpu-locks/GPU*; do flock -sn $f true || echo; done | wc -l"])
    )


def test_a_run_takes_all_its_gpus_or_none_and_no_later_one_gets_ahead(lab, stacks):
    first = stacks("first", long=racer("long", 600, 1, ["h2"]))
    second = stacks("second", wide=racer("wide", 1, 2, ["h1", "h2"]))
    third = stacks("third", small=racer("small", 1, 1, ["h1"]), elsewhere=racer("elsewhere", 1, 2, ["h3"]))
    for project in (first, second, third):
        project.up()

    waits_for(second, "wide", "waits for 2 GPUs on h2: job long of trainup/first holds 1")
    waits_for(third, "small", "waits for 1 GPU on h1: earlier runs come first")
    third.trainup("wait", "elsewhere", "--timeout", "1m")
    assert (order(lab), claims(lab.hosts["h1"])) == (["long", "elsewhere"], 0)

    first.trainup("stop", "long")
    third.trainup("wait", "--timeout", "2m")
    assert order(lab) == ["long", "elsewhere", "wide", "small"]

    third.jobs["huge"] = racer("huge", 1, 3, ["h1"])
    assert "3 on each of 1 hosts, but h1 has 2" in third.refused_early()


@pytest.mark.parametrize("seed", SEEDS)
def test_stacks_that_race_with_kills_never_share_a_gpu_and_all_get_their_turn(lab, stacks, seed):
    draw, names = random.Random(seed), list(lab.hosts)

    def job(name, **settings):
        hosts = draw.sample(names, draw.randint(1, 3))
        return racer(name, round(draw.uniform(0.3, 1.5), 1), draw.randint(1, 2), hosts, **settings)

    projects = [
        stacks(
            stack,
            **{f"job{number}": job(f"{stack}{number}") for number in range(4)},
            sweep=job(f"{stack}-${{matrix.n}}", matrix={"n": [1, 2, 3, 4]}, parallel=2),
        )
        for stack in "abc"
    ]
    killed, victims = [], ["trainup-queue"] * 3 + ["trainup-launcher", "racer.py"]

    def kill_some():
        host, victim = lab.hosts[draw.choice(names)], draw.choice(victims)
        found = checks.pids(host, victim)
        if found and victim == "trainup-queue" and not host.plan.systemd:
            # There, a waiter whose two processes are both killed is left to the next `up`. So only children die.
            children = host.run(["sh", "-c", f"pgrep -P {','.join(found)} -f trainup-queue; true"])
            found = children.split()
        if found:
            checks.kill(host, draw.sample(found, draw.randint(1, min(2, len(found)))))
            killed.append(victim)
        time.sleep(draw.uniform(0.5, 2))

    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda each: each.up(), projects))
        waits = [threads.submit(each.attempt, "trainup", "wait", "-k", "--timeout", "6m") for each in projects]
        while len(killed) < 12 and not all(each.done() for each in waits):
            kill_some()

    ends = [each for project in projects for each in statuses(project).values()]
    unended = [each for each in ends if each["state"] not in ("succeeded", "failed")]
    assert not unended, "".join(each.attempt("trainup", "status").stdout for each in projects)
    starts = [(each["name"], each["host"]) for each in notes(lab)]
    harmed = len(killed) - killed.count("trainup-queue")
    assert len(killed) >= 6 and [each for each in notes(lab) if each["isShared"]] == []
    assert len(starts) == len(set(starts))
    assert len(ends) == 24 and len(failures := [each["cause"] for each in ends if each["cause"]]) <= 2 * harmed, (
        failures
    )
    until(lambda: not any(checks.pids(host, "trainup-queue") for host in lab.hosts.values()), 30)


def test_a_run_whose_other_host_is_off_holds_nobody_up_and_starts_after_the_reboot(lab, stacks):
    h2 = lab.hosts["h2"]
    first = stacks("first", long=racer("long", 600, 2, ["h2"], restarts=1))
    second = stacks("second", wide=racer("wide", 1, 2, ["h1", "h2"]), next=racer("next", 1, 1, ["h1"], after="wide"))
    third = stacks("third", small=racer("small", 1, 2, ["h1"]))
    third.use_hosts("h1")
    for project in (first, second, third):
        project.up()
    waits_for(third, "small", "earlier runs come first")

    h2.stop()
    third.trainup("wait", "--timeout", "2m")
    h2.start()
    until(lambda: [each["name"] for each in notes(lab)].count("long") == 2, 120, what="the run that was going")
    waits_for(second, "wide", "job long of trainup/first holds 2")
    first.trainup("stop", "long")

    second.trainup("wait", "--timeout", "2m")
    assert order(lab) == ["long", "small", "wide", "next"]


@pytest.mark.extended
def test_parallel_holds_when_a_host_and_more_values_come_while_trials_wait(lab, stacks):
    sweep = {**racer("t${matrix.n}", 600, 0, ["h1"]), "matrix": {"n": [1, 2, 3]}, "parallel": 2}
    del sweep["hosts"]
    project = stacks("growing", t=sweep)
    hosts = dict(project.target["hosts"])
    project.use_hosts("h1")
    project.up()

    project.target["hosts"] = hosts
    project.jobs["t"]["matrix"] = {"n": [1, 2, 3, 4, 5]}
    project.up()

    for job in ("t-n-3", "t-n-4", "t-n-5"):
        waits_for(project, job, "another trial of t")
    assert [each["state"] for each in statuses(project).values()].count("running") == 2


def test_with_no_disk_in_common_a_pipeline_is_refused_and_after_is_left_to_up(lab, stacks):
    project = stacks("apart", a=racer("a", 3, 1, ["h1"]), b=racer("b", 0, 1, ["h2"], env={"A": "${jobs.a.output}"}))
    assert "it names a folder of a, but they would share no disk: a is on h1, and this job on h2" in (
        project.refused_early()
    )
    project.jobs["b"] = racer("b", 0, 1, ["h2"], after="a")
    assert "queued, but it cannot wait for other jobs on the target" in project.refused_early()

    project.jobs["b"]["wait"] = "finished"
    project.jobs["c"] = {"command": "test -f ${jobs.b.cwd}/racer.py", "wait": "finished"}
    project.up()

    a, b = notes(lab)
    assert b["at"] > a["at"] + 3 and project.status("c")["state"] == "succeeded"
