"""Settings, secrets and volumes, through Pulumi's own reading of the files."""

import hashlib
import json
import re
import subprocess

from tests.support import until
from tests.support.jobs import end, executions, output_of, quick, shell, starts, steered

SECRET = "pl4nted-s3cret"

MISTAKEN = """\
config:
  trainup:volume: {}
  jobs: {}
  trainup:overrides:
    job:
      nodez: 2
      args: [--mode, 0755, --lr, 1e-3]
      env: {SINCE: 2026-01-05, QUOTED: "2026-01-05T00:00:00Z", VERSION: 1.10, COUNT: 3}
      launcher: mpirun
      after: [jbo]
"""


def test_all_mistakes_are_reported_together_before_anything_starts(project):
    project.create({"job": quick(), "good": quick(), "lost": {"script": "trian.py"}})
    project.write("train.py", "")
    stack_file = project.folder / "Pulumi.dev.yaml"
    salt = next(line for line in stack_file.read_text().splitlines() if line.startswith("encryptionsalt"))
    stack_file.write_text(f"{salt}\n{MISTAKEN}")
    for output in (project.refused(), project.trainup("render", code=2)):
        for expected in (
            "Did you mean volumes?",
            "overrides.job.nodez: there is no such setting.",
            "Did you mean nodes?",
            "overrides.job.args[1]: 0755 is unquoted",
            'Write it in quotes: "1e-3"',
            "overrides.job.env.SINCE: 2026-01-05 is unquoted",
            "overrides.job.env.VERSION: 1.10 is unquoted",
            "jobs.job.launcher: mpirun, but local",
            "there is no job jbo",
            "Did you mean train.py?",
        ):
            assert expected in output
        assert "QUOTED" not in output and "COUNT" not in output and "Traceback" not in output
    assert executions(project, "good") == []
    assert "rewrite 0755" in project.pulumi("config", "set", "--path", "trainup:overrides.job.nodes", "2", code=1)


def test_a_stack_with_the_empty_passphrase_takes_no_secret(project):
    project.create({"job": quick()})
    setting = ("config", "set", "--secret", "--path", "trainup:overrides.job.env.TOKEN", SECRET, "--stack", "dev")
    assert "change-secrets-provider" in project.pulumi(*setting, code=1)
    assert "secure" not in (project.folder / "Pulumi.dev.yaml").read_text()

    unwrapped = (project.folder / ".venv/bin/pulumi").read_text().split()[-2].strip("'")
    backend = f"PULUMI_BACKEND_URL={project.folder.as_uri()}/.trainup"
    project.run("env", backend, "PULUMI_CONFIG_PASSPHRASE=", "PULUMI_SKIP_UPDATE_CHECK=true", unwrapped, *setting)
    assert "this stack's passphrase is empty" in project.refused()
    assert executions(project, "job") == []


def test_a_secret_reaches_the_job_and_nothing_else(project):
    project.env["PULUMI_CONFIG_PASSPHRASE"] = "a real passphrase"
    job = steered(env={"PLAIN": "readable"})
    job["command"][2] = 'env > "$TRAINUP_OUTPUT/env"; echo "token: $TOKEN"' + job["command"][2]
    project.create({"job": job})
    project.pulumi("config", "set", "--secret", "--path", "trainup:overrides.job.env.TOKEN", SECRET)
    seen = project.up("--diff")
    starts(project, "job")
    seen += subprocess.run(["ps", "-axww", "-o", "args="], capture_output=True, text=True, check=True).stdout
    seen += project.trainup("render")
    end(project, "job", 1)
    seen += project.trainup("wait", code=1) + project.trainup("logs")
    assert "token: " in seen and SECRET not in seen

    given = output_of(project, "job") / "env"
    assert f"TOKEN={SECRET}" in given.read_text() and "PULUMI_" not in given.read_text()
    stored = [file for file in project.store.glob("**/*") if file.is_file() and file != given]
    assert project.state_file().resolve() in stored
    assert [file for file in stored if SECRET.encode() in file.read_bytes()] == []

    project.pulumi("config", "set", "--secret", "--path", "trainup:overrides.job.env.TOKEN", "rotated")
    project.up()
    project.assert_settled()
    assert (project.runs()["job"]["state"], project.status("job")["execution"]) == ("failed", 1)


def test_the_diff_gives_away_neither_a_wholly_secret_key_nor_a_file_of_credentials(project):
    project.env["PULUMI_CONFIG_PASSPHRASE"] = "a real passphrase"
    project.write("code/.env", "PIN=4821")
    project.create({"job": shell('echo "$0" > "$TRAINUP_OUTPUT/given"', code="code", wait="finished")})
    project.pulumi("config", "set", "--secret", "trainup:overrides", json.dumps({"job": {"args": SECRET}}))
    seen = project.up("--diff") + project.pulumi("stack", "export")
    assert SECRET in (output_of(project, "job") / "given").read_text()
    assert SECRET not in seen and hashlib.sha256(b"PIN=4821").hexdigest()[:8] not in seen
    project.assert_settled()

    project.write("code/.env", "PIN=4822")
    assert re.search(r"Secret: \(update\)\s+\S+::job.files..env]", project.preview("--diff"))


def test_a_volume_is_filled_repaired_and_kept(project):
    project.write("data/a b.txt", "one")
    reader = shell('cat "$0/set/a b.txt" > "$TRAINUP_OUTPUT/read"', args=["${volumes.data}"], wait="finished")
    volumes = {"data": {"mount": "/data", "files": {"set": "./data"}}}
    project.create({"reader": reader, "long": steered(env={"DATA": "${volumes.data}"}, image="x")}, volumes=volumes)
    diagnostics = project.up().partition("Diagnostics:")[2]
    assert diagnostics.count("Not used on local: image") == diagnostics.count("Not used on local: volumes.mount") == 1
    assert (output_of(project, "reader") / "read").read_text() == "one"

    copy = project.folder / ".trainup/demo/dev/volumes/data/set/a b.txt"
    copy.unlink()
    assert "1 to update" in project.preview()
    project.up("--target", "**TrainingJob::reader")
    assert not copy.exists()
    project.up()
    assert copy.read_text() == "one"

    project.write("data/a b.txt", "two, longer")
    assert f"jobs.long: it is running, and this `up` would replace {copy.resolve()}" in project.refused()
    end(project, "long")
    until(lambda: project.status("long")["state"] == "succeeded")
    assert re.search(r'~ set/a b.txt *: "\w{8}" => "\w{8}"', project.preview("--diff"))
    project.up()
    project.destroy()
    assert copy.read_text() == "two, longer"


def test_settings_that_pulumi_cannot_pass_on_are_refused_by_every_command(project):
    project.create({"job": quick(env={"A": "<" * 20_000})})
    for said in (project.refused(), project.trainup("render", code=2), project.trainup("doctor", code=2)):
        assert "Pulumi can pass on only 128 KiB" in said
    project.set_jobs({"job": quick(env={"A": "<" * 17_000})})
    project.preview()
