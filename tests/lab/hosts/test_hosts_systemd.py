"""Under the real systemd, set to end a user's processes at logout: runs outlive the login, and shares a reboot."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import CHECKOUT, jobs, until
from trainup.project import toolchain

from . import PLANS, checks, start
from .checks import FOR_EVER, probe
from .host import USER

HOME = f"/home/{USER}"
LINGERS = f"/var/lib/systemd/linger/{USER}"
FORBIDS = """polkit.addRule(function(action) { if (/-linger$/.test(action.id)) return polkit.Result.NO; });"""
extended = pytest.mark.extended


@pytest.fixture(scope="module")
def lab():
    programs = CHECKOUT, Path(sys.base_prefix), Path(sys.prefix), toolchain.of_wrapper().parents[1]
    shows = tuple(each for each in programs if not each.is_relative_to("/usr"))
    with start("cpu-hosts", [replace(PLANS[0], shows=shows)]) as lab:
        logind = "[Login]\nKillUserProcesses=yes\nUserStopDelaySec=0\n"
        lab.hosts["h1"].write("/etc/systemd/logind.conf.d/lab.conf", logind)
        lab.hosts["h1"].run(["systemctl", "restart", "systemd-logind"])
        yield lab


@pytest.fixture
def h1(lab):
    return lab.hosts["h1"]


@pytest.fixture
def only_root_may(lab, h1):
    def may():
        return ssh(lab, "pkcheck -a org.freedesktop.login1.set-self-linger -p $$ && echo yes; true") == "yes\n"

    h1.write("/etc/polkit-1/rules.d/00-lab.rules", FORBIDS)
    until(lambda: not may(), 60, what="polkit")
    yield
    h1.run(["rm", "/etc/polkit-1/rules.d/00-lab.rules"])
    until(may, 60, what="polkit")


def ssh(lab, command):
    return lab.sandbox.run(["ssh", "-F", lab.env["LAB_SSH_CONFIG"], "h1", command], env=lab.env)


def outlives_the_login(host, pattern):
    until(lambda: not host.run(["loginctl", "list-sessions", "--no-legend"]), 60, what="the logout")
    return bool(checks.pids(host, pattern))


def without_a_volume(project, sudo):
    project.volumes.clear()
    project.target["defaults"]["sudo"] = sudo
    project.jobs["job"] = probe(FOR_EVER)
    return project


def test_a_run_outlives_the_login_with_no_sudo(h1, project):
    without_a_volume(project, sudo=False).up()
    assert outlives_the_login(h1, "probe.py")
    project.destroy()
    assert not h1.path(LINGERS).exists() and not h1.path(f"{HOME}/.local/state/trainup").exists()


@extended
def test_lingering_lasts_until_the_last_stack_goes_and_the_users_own_stays(h1, new_project):
    first, second = (without_a_volume(new_project(name), sudo=name == "a") for name in "ab")
    first.up()
    second.up()
    first.destroy()
    assert outlives_the_login(h1, "probe.py")
    second.assert_settled()
    second.destroy()
    assert not h1.path(LINGERS).exists()

    h1.run(["loginctl", "enable-linger", USER])
    second.up()
    second.destroy()
    assert h1.path(LINGERS).exists()
    h1.run(["loginctl", "disable-linger", USER])


@extended
def test_where_only_root_may_turn_lingering_on_it_takes_sudo(h1, project, only_root_may):
    assert f"loginctl enable-linger {USER}" in without_a_volume(project, sudo=False).refused_early()
    without_a_volume(project, sudo=True).up()
    assert outlives_the_login(h1, "probe.py")
    project.destroy()
    assert not h1.path(LINGERS).exists()


def test_a_local_run_outlives_the_login(lab, h1):
    runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
    job = jobs.shell("exec sleep 98765", wait="started", checks=False)
    settings = {"name": "demo", "runtime": runtime, "config": {"trainup:jobs": {"value": {"job": job}}}}
    h1.as_user(["mkdir", f"{HOME}/demo"])
    h1.write(f"{HOME}/demo/Pulumi.yaml", json.dumps(settings))
    h1.write(f"{HOME}/demo/__main__.py", (CHECKOUT / "__main__.py").read_text())

    def pulumi(words):
        variables = "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION=true PULUMI_SKIP_UPDATE_CHECK=true"
        return ssh(lab, f"cd demo && PATH={shlex.quote(sys.prefix)}/bin:$PATH {variables} pulumi {words}")

    pulumi("stack init dev")
    pulumi("up --yes --skip-preview")
    assert outlives_the_login(h1, "sleep 98765")
    pulumi("destroy --yes --skip-preview")
    assert not h1.path(LINGERS).exists() and not checks.pids(h1, "sleep 98765")


@extended
def test_samba_waits_for_its_tunnel_after_a_reboot(h1, project):
    def listens():
        return "100.64.0.1:445" in h1.run(["ss", "-Hltn"])

    h1.run(["systemctl", "disable", "--now", "smbd"])
    h1.add_tunnel("100.64.0.1")
    project.target["hosts"]["h1"]["trainingAddress"] = "100.64.0.1"
    project.up()
    assert listens()
    h1.stop()
    h1.start()
    h1.add_tunnel("100.64.0.1")
    until(listens, 30, what="Samba on the tunnel")
    project.assert_settled()
    project.destroy()
    assert not h1.path("/etc/systemd/system/smbd.service.d").exists() and not checks.pids(h1, "smbd")
