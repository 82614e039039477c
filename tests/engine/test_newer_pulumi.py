"""What a recent Pulumi CLI does otherwise than the oldest one that trainup supports."""

import json
import re
import subprocess
from contextlib import suppress

import pytest

from tests.lab import newer_pulumi, packages
from tests.support import until
from tests.support.jobs import end, executions, is_alive, output_of, quick, shell, starts, steered
from trainup.project import REAL_PULUMI

from .test_own_program import START

pytestmark = pytest.mark.extended
AT_ONCE = ("--yes", "--skip-preview")


def use_newer(project):
    project.env[REAL_PULUMI] = str(newer_pulumi.cli())
    return project


def use_older(project):
    project.env.pop(REAL_PULUMI, None)
    return project


def written_by(project):
    return json.loads(project.state_file().read_text())["checkpoint"]["latest"]["manifest"]["version"].lstrip("v")


def test_a_stack_of_the_older_pulumi_has_an_empty_up(project):
    project.write("set/a", "a")
    jobs = {"long": steered(), "ended": quick(args="${volumes.data}")}
    use_older(project).create(jobs, volumes={"data": {"files": {"set": "set"}}}).up()
    [pid], runs = starts(project, "long"), project.runs()
    assert written_by(project) != newer_pulumi.VERSION

    use_newer(project).preview("--expect-no-changes")
    project.assert_settled()
    assert written_by(project) == newer_pulumi.VERSION
    assert project.runs() == runs and is_alive(pid)
    project.destroy()
    assert not is_alive(pid)


def test_trainup_follows_the_selected_stack(project, tmp_path):
    def followed():
        shown = project.pulumi("stack", "--show-name").strip()
        assert f"The stack {shown} has no job" in project.trainup("status", "absent", code=2)
        return shown

    use_older(project).create({"long": steered()}).up()
    [pid] = starts(project, "long")
    use_newer(project)
    assert followed() == "dev"
    project.pulumi("stack", "new", "second")
    project.up()
    assert project.trainup("stop", "long", "--json", data=True)["long"]["output"].endswith("/second/outputs/long/1")
    assert is_alive(pid)

    (other := tmp_path / "other").mkdir()
    project.env["PULUMI_BACKEND_URL"] = f"file://{other}"
    project.pulumi("stack", "new", "third")
    assert followed() == "third"
    del project.env["PULUMI_BACKEND_URL"]
    assert followed() == "second"
    project.env["PULUMI_OPTION_STACK"] = "dev"
    assert followed() == "dev"


@pytest.mark.parametrize("embedded", [False, True], ids=["main", "components"])
def test_a_failed_run_reads_the_same_and_deletes_nothing(project, embedded):
    def declare(name, line):
        if embedded:
            project.write("__main__.py", f"{START}job({name!r}, {line!r})\npulumi.export('own', {name!r})\n")
        else:
            project.set_jobs({name: shell(line, wait="finished")})

    def diagnostics(use, stack):
        project.stack = stack
        use(project).pulumi("stack", "select", "--create", stack)
        declare("old", "true")
        project.up()
        declare("bad", "echo the disk is on fire; exit 7")
        said = project.refused()
        assert {job: run["state"] for job, run in project.runs().items()} == {"bad": "failed"}
        assert not embedded or project.pulumi("stack", "output", "own").strip() == "bad"
        assert project.status("old")["open"] and any(each["urn"].endswith("::old") for each in project.resources())
        assert "BAIL" not in said
        return re.search(r"(?s)\nDiagnostics:\n(.*?)\n\n(Outputs|Resources):", said)[1].replace(stack, "STACK")

    project.create()
    older = diagnostics(use_older, "older")
    assert "the disk is on fire" in older
    assert diagnostics(use_newer, "newer") == older


@pytest.mark.parametrize(
    ("words", "variables"),
    [(["--run-program"], {}), ([], {"PULUMI_RUN_PROGRAM": "true"}), ([], {"PULUMI_OPTION_RUN_PROGRAM": "1"})],
    ids=["option", "variable", "variable of the option"],
)
def test_refresh_and_destroy_start_and_stop_nothing_when_they_run_the_program(project, words, variables):
    project.write("set/a", "a")
    use_newer(project).create({"long": steered()}, volumes={"data": {"files": {"set": "set"}}}).up()
    [pid], runs, state = starts(project, "long"), project.runs(), project.resources()

    project.write("set/b", "b")
    project.set_jobs({"long": steered(run=2, interrupt=True, wait="finished"), "new": quick()})
    project.write("__main__.py", (project.folder / "__main__.py").read_text() + "print('the program ran')\n")
    project.env |= variables
    assert "the program ran" in project.pulumi("refresh", "--yes", *words, timeout=200)
    assert is_alive(pid) and project.runs() == runs
    assert _essence(project.resources()) == _essence(state)

    project.set(overrides={"long": {"nodez": 1}})
    assert "the program ran" in project.pulumi("down", "--yes", "--refresh", *words, timeout=200)
    assert not is_alive(pid) and (output_of(project, "long") / "checkpoint").exists() and not project.resources()
    assert (executions(project, "long"), executions(project, "new")) == ([1], [])
    assert [path.name for path in project.store.glob("**/set/*")] == ["a"]


def _essence(resources):
    """Each write encrypts a secret anew."""
    kept = {each["urn"]: (each.get("id"), each.get("inputs"), each.get("outputs")) for each in resources}
    return json.loads(re.sub('"ciphertext": "[^"]*"', '"ciphertext": ""', json.dumps(kept)))


def test_nor_do_they_in_a_program_of_ones_own(project):
    program = f"""{START}
ended = job("ended", "true", [file("before")])
file("after", depends_on=ended.ready)
pulumi.export("state", ended.state.apply(str.upper))
"""
    use_newer(project).create()
    project.write("__main__.py", program + 'job("long", "sleep 600", wait="started")\n')
    project.up()
    outputs, state = project.pulumi("stack", "output", "--json", data=True), project.resources()

    program += 'job("long", "sleep 700", interrupt=True)\n'
    project.write("__main__.py", program)
    project.pulumi("refresh", "--yes", "--run-program", timeout=200)
    assert project.pulumi("stack", "output", "--json", data=True) == outputs
    assert _essence(project.resources()) == _essence(state)

    project.write("__main__.py", program + 'file("last", depends_on=job("new", "true").ready)\n')
    project.pulumi("refresh", "--yes", "--run-program", timeout=200)
    assert project.status("long")["state"] == "running" and project.runs()["new"]["state"] == "queued"
    project.pulumi("destroy", "--yes", "--run-program", timeout=200)
    assert not project.resources() and not project.status("long")["open"]
    assert (executions(project, "long"), executions(project, "new")) == ([1], [])
    assert not (project.folder / "last").exists()


def test_an_up_that_refreshes_is_an_up(project):
    use_newer(project).create({"long": steered()}).up()
    [pid] = starts(project, "long")
    project.set_jobs({"long": steered(), "new": quick()})
    project.pulumi("--message", "destroy", "up", "--yes", "--refresh", "--run-program")
    assert is_alive(pid) and (len(starts(project, "new")), executions(project, "new")) == (1, [1])
    end(project, "long")


@pytest.mark.parametrize("lock", ["uv.lock", "poetry.lock"])
def test_a_lock_file_above_does_not_choose_the_python(project, tmp_path, lock):
    def chosen():
        return project.attempt(str(newer_pulumi.python_chooser()), str(project.folder)).stdout.strip()

    (tmp_path / lock).touch()
    (tmp_path / "pyproject.toml").write_text("[tool.other]\n")
    project.folder.mkdir()
    project.trainup("init", ".")
    assert chosen() == str(project.folder / ".venv/bin/python")

    file = project.folder / "Pulumi.yaml"
    file.write_text(re.sub(r" *toolchain: pip.*\n", "", file.read_text()))
    assert chosen() != str(project.folder / ".venv/bin/python")
    use_newer(project).pulumi("stack", "new", "dev")
    project.preview()
    assert chosen() == str(project.folder / ".venv/bin/python")


def test_the_newer_names_of_commands_get_the_same_defaults_and_checks(project):
    project.env["PULUMI_CONFIG_PASSPHRASE"] = "only for the test"
    use_newer(project).create()
    del project.env["PULUMI_CONFIG_PASSPHRASE"]
    for name in ("new", "create", "setup"):
        project.pulumi("stack", name, name, "--no-select")

    file = project.stack_file("new")
    file.write_text(text := file.read_text() + "config:\n  trainup:overrides:\n    j: {nodes: 1, env: {V: 1.10}}\n")
    for name in ("remove", "delete", "remove-all", "delete-all"):
        said = project.pulumi("config", name, "--path", "trainup:overrides.j.nodes", "--stack", "new", code=1)
        assert "this would rewrite 1.10" in said and file.read_text() == text


@pytest.fixture
def keyring(project, tmp_path):
    """GNOME's, unlocked, on a bus of its own."""
    packages.apt("dbus-daemon", "gnome-keyring")
    project.folder.mkdir()
    address = f"unix:path={tmp_path}/bus"
    project.env |= {"DBUS_SESSION_BUS_ADDRESS": address, "XDG_RUNTIME_DIR": str(tmp_path), "HOME": str(tmp_path)}
    project.start("dbus-daemon", "--session", f"--address={address}", "--print-address").stdout.readline()
    words = ("gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets")
    daemon = project.start(*words, stdin=subprocess.PIPE)
    with suppress(subprocess.TimeoutExpired):
        daemon.communicate("only for the test", timeout=0.1)
    return daemon


def test_a_login_in_encrypted_credentials_is_followed(project, keyring, tmp_path):
    (own := tmp_path / "own state").mkdir()
    login = ("env", "PULUMI_CREDENTIAL_STORE=os", "pulumi", "login", f"file://{own}")
    until(lambda: not use_newer(project).attempt(*login).returncode)
    assert "own state" not in (tmp_path / "pulumi-home/credentials.json").read_text()

    project.create({"job": quick()})
    project.pulumi("stack", "new", "second")
    project.up()
    assert (own / ".pulumi/stacks/demo/second.json").exists() and not (project.folder / ".trainup/.pulumi").exists()
    assert project.status("job")["output"].endswith("/second/outputs/job/1")

    keyring.kill()
    keyring.wait()
    assert "Unlock your keyring" in project.pulumi("stack", "new", "third", code=1)
    assert not (project.folder / ".trainup/.pulumi").exists()
    assert project.trainup("status", "--stack", "second", "--json", data=True)["job"]["state"] == "succeeded"
    project.pulumi("logout", "--all")
