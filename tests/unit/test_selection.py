import pytest

from trainup.program.selection import skipped_jobs
from trainup.program.state import JOB_TYPE

PREFIX = "urn:pulumi:dev::demo::"
A, B = (f"{PREFIX}{JOB_TYPE}::{name}" for name in "ab")
VOLUME = f"{PREFIX}x:y:Volume::data"
STATE = [
    {"urn": VOLUME, "type": "x:y:Volume"},
    *({"urn": urn, "type": JOB_TYPE} for urn in (A, B)),
    {"urn": f"{PREFIX}{JOB_TYPE}$x:y:Run::a@h1", "type": "x:y:Run", "parent": A},
    {"urn": f"{PREFIX}{JOB_TYPE}$x:y:Run::a@h2", "type": "x:y:Run", "parent": A},
    {"urn": f"{PREFIX}{JOB_TYPE}$x:y:Run::b", "type": "x:y:Run", "parent": B, "dependencies": [VOLUME]},
]


@pytest.mark.parametrize(
    ("arguments", "skipped"),
    [
        ("up -y -m message --stack dev", ""),
        ("up -yfs dev", ""),
        ("up --target **::b", "a"),
        ("up -yt **::a@*", "b"),
        ("up -t=**::a@h1 --target-replace **::b", "a"),
        (f"up --target={A}", "ab"),
        (f"up --target {A} --target-dependents --yes", "b"),
        (f"up --target-dependents --target {VOLUME}", "a"),
        (f"up --target {A} --target-dependents=false", "ab"),
        ("up --exclude **::a@h2", "a"),
        (f"up --exclude {VOLUME} --exclude-dependents", "b"),
        (f"up --exclude {A}", "a"),
    ],
)
def test_which_jobs_an_update_leaves_out(arguments, skipped):
    assert skipped_jobs(arguments.split(), STATE, "ab") == set(skipped)


def test_a_new_job_starts_only_if_it_is_named():
    stack = {"urn": f"{PREFIX}pulumi:pulumi:Stack::demo-dev", "type": "pulumi:pulumi:Stack"}
    assert skipped_jobs(["--target", "**TrainingJob::c", "--target-dependents"], [stack, *STATE], "abcd") == set("abd")
