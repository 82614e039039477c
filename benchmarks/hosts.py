"""The lab's hosts run jobs as processes and share a Samba volume, which holds the working folder. All of them share
this machine's cores, and pulumi-command is the lab's stand-in. Each round edits the script, whose output must show the
edit. By hand, each host gets an `rsync` to its own disk and then an `ssh`, all hosts at once. `peers/playbook.yaml`
checks what an idle `up` checks, with pipelining, shared connections and one fork for each host. Connections are counted
by each host's firewall, and the busiest host stands in the table."""

import json
import secrets
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.lab import hosts, packages
from tests.lab.hosts.host import Plan
from tests.lab.sandbox import require_root
from tests.support import CHECKOUT, Project, project_in

from . import by_hand
from .measuring import Bench, Figure, UpToTheEnd, idle_up, seconds, side_by_side
from .table import Row, at_most

FEW, MANY = 3, 8
_NEW_LOGINS = ["INPUT", "-p", "tcp", "--dport", "22", "--syn"]


def measure(bench: Bench) -> Iterator[Row]:
    require_root()
    packages.apt("rsync")
    plans = [Plan(f"h{number}", number, ("eth0", "eth1"), systemd=False) for number in range(1, MANY + 1)]
    with hosts.start("cpu-hosts", plans) as lab:
        for host in lab.hosts.values():
            host.run(["iptables", "--insert", *_NEW_LOGINS])
        with _project(bench, lab, FEW) as project:
            few = _connections(lab, project)
            yield _all_reduce(bench, lab, project, "")
            project.set(volumes=None)
            project.up()
            yield _all_reduce(bench, lab, project, ", with no volume")
        with _project(bench, lab, MANY) as project:
            many = _connections(lab, project)
            yield _nothing_to_do(bench, lab, project)
    yield at_most(1, f"SSH connections to one host in a first `up`, {MANY} hosts", many, f"{FEW} hosts", few)


@contextmanager
def _project(bench: Bench, lab: Any, count: int) -> Iterator[Project]:
    target = lab.config["trainup:target"]
    target = {**target, "hosts": dict(list(target["hosts"].items())[:count])}
    jobs = {"sum": {**by_hand.ALLREDUCE, "nodes": count}}
    with project_in(lab, bench.folder, f"hosts{count}", jobs, "for the benchmark", target=target) as project:
        project.add_payloads()
        yield project
        project.destroy()


def _connections(lab: Any, project: Project) -> Figure:
    for host in lab.hosts.values():
        host.run(["iptables", "--zero", "INPUT"])
    project.up()
    listings = [host.run(["iptables", "--list", "INPUT", "1", "-vxn"]) for host in lab.hosts.values()]
    busiest = max(int(listing.split()[0]) for listing in listings)
    assert busiest
    return Figure([busiest], "")


def _all_reduce(bench: Bench, lab: Any, project: Project, how: str) -> Row:
    chosen, ssh = list(lab.hosts.values())[:FEW], shlex.join(["ssh", "-F", lab.env["LAB_SSH_CONFIG"]])
    environment = ["env", f"PATH={packages.torch_env()}/bin:/usr/bin:/bin", "GLOO_SOCKET_IFNAME=eth0"]
    script, up = str(by_hand.ALLREDUCE["script"]), UpToTheEnd(project, "sum")
    text = (CHECKOUT / script).read_text()
    shutil.copytree(project.folder / "payloads", bench.folder / "payloads", dirs_exist_ok=True)

    def edit(folder: Path) -> str:
        word = secrets.token_hex(4)
        (folder / script).write_text(text.replace("    return 0\n", f"    job.say('{word}')\n    return 0\n"))
        return word

    def with_up() -> float:
        word, taken = edit(project.folder), up()
        assert project.trainup("logs", "sum").count(word) == FEW
        return taken

    def over_ssh() -> float:
        word, nodes, said = edit(bench.folder), by_hand.torchruns(FEW, [script], chosen[0].address), list[str]()
        typed = f'rsync -a -e "$0" ../payloads "$1": && {ssh} "$1" "$2"'
        commands = [
            ["sh", "-c", typed, ssh, host.name, shlex.join([*environment, *words])]
            for host, words in zip(chosen, nodes, strict=True)
        ]
        taken = seconds(lambda: said.append(side_by_side(project, commands)))
        by_hand.assert_all_reduced(said[0], FEW)
        assert said[0].count(word) == FEW
        return taken

    over_ssh()
    ours, theirs = bench.compare(with_up, over_ssh)
    title = f"`up` to a finished all-reduce, {FEW} prepared hosts, after an edit{how}"
    return at_most(1.35, title, ours, "`rsync`, then `ssh` with torchrun", theirs).profiled(up.profile())


def _nothing_to_do(bench: Bench, lab: Any, project: Project) -> Row:
    variables = {
        "stack": f"{project.name}/dev",
        "job_python": str(packages.torch_env() / "bin/python"),
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_pipelining": True,
        "ansible_ssh_common_args": shlex.join(["-F", lab.env["LAB_SSH_CONFIG"]]),
    }
    playbook = [
        *("env", f"ANSIBLE_HOME={bench.folder / 'ansible'}", "LC_ALL=C.UTF-8", by_hand.peer("ansible-playbook")),
        *(f"--inventory={','.join(lab.hosts)}", f"--forks={MANY}", f"--extra-vars={json.dumps(variables)}"),
        str(by_hand.PEERS / "playbook.yaml"),
    ]
    ours, theirs = bench.compare(idle_up(project), lambda: seconds(lambda: project.run(*playbook)))
    return at_most(0.33, f"`up` with nothing to do, {MANY} hosts", ours, "an Ansible playbook", theirs)
