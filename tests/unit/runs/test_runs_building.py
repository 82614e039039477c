import pytest
from pydantic import SecretStr

from trainup.runs.building import RunBuilder
from trainup.spec.job import Job


@pytest.fixture
def builder(tmp_path, write):
    write({"src/train.py": "pass\n", "src/pkg/run.py": "", "needs.txt": "torch\n", ".gitignore": "secret.py\n"})
    write({"src/secret.py": ""})
    return RunBuilder(tmp_path, {"data": "/mnt/my data"})


@pytest.fixture
def build(builder):
    return lambda **settings: builder.build("j", Job.model_validate({"script": "src/train.py", **settings}))


def test_ids_stay_the_same_from_release_to_release(build):
    """A changed id would run every user's jobs again."""
    full = build(
        args="--x ${volumes.data}",
        env={"A": "1", "T": SecretStr("s")},
        nodes=2,
        resources={"memory": "2Gi"},
        timeout="1h",
        image="torch:2",
        requirements="needs.txt",
        run=3,
    )
    assert (build().id, full.id, build().release(), build().release("sha256:00")) == (
        "706b84e5cfc7",
        "0f34cd066e0d",
        "06fe20f7c43f",
        "d76e64377a1a",
    )


@pytest.mark.parametrize(
    "change",
    [{"args": "x"}, {"env": {"A": "1"}}, {"nodes": 2}, {"run": 2}, {"image": "x"}, {"resources": {"gpu": 0}}],
    ids=str,
)
def test_settings_change_the_id_but_not_the_release(build, change):
    assert build(**change).id != build().id
    assert build(**change).release() == build().release()


@pytest.mark.parametrize(
    "change",
    [
        {"wait": "finished", "after": "x", "interrupt": True, "hosts": ["a"], "checks": False, "stallAfter": "1h"},
        {"nodes": 1, "run": 1, "resources": {}, "stopGrace": "30s"},
        {"script": "./src/../src/train.py", "code": "src/"},
        {"script": "train.py", "code": "src"},
    ],
    ids=str,
)
def test_timing_placement_and_spelling_leave_the_id_alone(build, change):
    assert build(**change).id == build().id


def test_a_secret_is_no_part_of_the_id_or_the_request(build):
    run = build(env={"T": SecretStr("hunter2 ${volumes.x}")})
    assert run.id == build(env={"T": SecretStr("rotated")}).id
    assert run.secret_env == {"T": "hunter2 ${volumes.x}"}
    assert "hunter2" not in f"{run} {run.launch_request()}"


def test_only_volumes_are_substituted(build):
    run = build(args=["${volumes.data}/x", "$${volumes.data}", "${HOME}", "$$", "$$${a}"])
    assert run.args == ("/mnt/my data/x", "${volumes.data}", "${HOME}", "$$", "$${a}")
    assert run.job.named_volumes == {"data"}


def test_what_is_shipped(build):
    assert list(build().snapshot.listing) == ["pkg/run.py", "train.py"]
    assert build(code=".").script == "src/train.py"
    assert "src/pkg/run.py" in build(script=None, module="src.pkg.run").snapshot.listing
    assert build(script=None, module="installed.elsewhere").snapshot is None
    on_volume = build(script="${volumes.data}/x.py")
    assert (on_volume.script, on_volume.snapshot, on_volume.release()) == ("/mnt/my data/x.py", None, None)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"script": "src/trian.py"}, "Did you mean train.py?"),
        ({"script": "src/train.py --epochs 3"}, "put its arguments in args"),
        ({"script": "src"}, "Name the file to run"),
        ({"script": "x" * 5000}, "is not a file"),
        ({"script": "src/secret.py"}, "Add the line !secret.py to .trainupignore"),
        ({"code": "src/pkg"}, "is not in src/pkg"),
        ({"code": "needs.txt"}, "is not a folder"),
        ({"requirements": "none.txt"}, "cannot be read"),
        ({"args": "${volumes.date}"}, "Did you mean data?"),
        ({"args": "${volume.data}"}, "is mistyped"),
        ({"args": "${volumes.data"}, "is mistyped"),
        ({"env": {"RANK": "0"}}, "trainup decides this variable"),
    ],
)
def test_mistakes(build, builder, settings, expected):
    assert build(**settings) is None
    [problem] = builder.problems
    assert expected in str(problem)


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("accelerate launch x.py", True),
        ("python -m accelerate.commands.launch x.py", True),
        ("sh -c 'cd src && A=1 accelerate launch x.py'", True),
        ("conda run -n e accelerate launch --machine_rank 0 x.py", True),
        ("timeout 1h deepspeed x.py", True),
        ("uv run deepspeed x.py", True),
        ("/usr/bin/mpirun -np 2 python x.py", True),
        ("torchrun --standalone x.py", True),
        ("torchrun --nnodes=1 x.py", True),
        ("torchrun --nnodes=16 x.py", False),
        ("torchrun x.py --strategy deepspeed --deepspeed ds.json", False),
        ("sh -c 'pip install deepspeed && torchrun x.py'", False),
        ("sh -c 'accelerate launch --machine_rank $PET_NODE_RANK x.py'", False),
    ],
)
def test_a_command_that_would_train_alone_on_each_node_is_refused(build, command, is_refused):
    assert build(script=None, command=command, nodes=1)
    assert (build(script=None, command=command, nodes=2) is None) == is_refused


def test_the_output_folder_is_left_for_the_launcher_to_fill_in(build):
    run = build(args=["--a=$TRAINUP_OUTPUT/x", "$${TRAINUP_OUTPUT}", "$${other}", "echo $TRAINUP_OUTPUT"])
    assert run.args == ("--a=${TRAINUP_OUTPUT}/x", "$${TRAINUP_OUTPUT}", "${other}", "echo $TRAINUP_OUTPUT")


def test_a_link_takes_the_place_of_what_the_code_has_there(build):
    run = build(links={"./pkg/": "${volumes.data}/x"})
    assert (run.links, run.job.named_volumes) == ({"pkg": "/mnt/my data/x"}, {"data"})
    assert "pkg/run.py" in build().snapshot.listing and "pkg/run.py" not in run.snapshot.listing
    assert run.id != build().id == build(keepOutput=False).id
