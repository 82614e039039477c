import pytest

from trainup.node.protocol import Event
from trainup.node.usage import Usage
from trainup.runs import releases
from trainup.runs.building import RunBuilder
from trainup.runs.releases import passed_release
from trainup.runs.status import RunStatus
from trainup.spec.job import Job
from trainup.spec.problems import Refusal
from trainup.spec.promotion import Promotion


@pytest.fixture
def build(tmp_path, write):
    write({"src/train.py": "1", "src/old.py": ""})
    job = {"script": "src/train.py", "image": "torch:2"}
    return lambda **settings: RunBuilder(tmp_path, {"v": "/v"}).build("j", Job.model_validate(job | settings))


def ran(run, history=(), state="succeeded", digest=None, **metrics):
    status = RunStatus("j", run.id, 1, state, release=run.release(digest), image_digest=digest, metrics=metrics)
    return releases.unpack(releases.pack(releases.updated(history, run, status)))


def gated(**gates):
    return Promotion.model_validate({"stack": "dev", "gates": {"j": gates}})


def test_a_gate_may_be_text_as_pulumi_config_set_stores_it():
    assert gated(accuracy="0.97", loss={"max": "1e-1"}) == gated(accuracy={"min": 0.97}, loss={"max": 0.1})


def test_scale_and_arguments_may_differ(build):
    history = ran(build(), digest="sha256:aa", accuracy=0.97, val={"loss": 0.1})
    gates = gated(accuracy=0.97, **{"val.loss": {"max": 0.1}})
    assert passed_release(build(nodes=8, args="--epochs 90"), history, gates).image_digest == "sha256:aa"


def test_what_differs_is_named(build, write, tmp_path):
    history = ran(build(), digest="sha256:aa")
    write({"src/train.py": "2", "src/new.py": ""})
    (tmp_path / "src/old.py").unlink()
    with pytest.raises(Refusal) as refused:
        passed_release(build(script="src/new.py", image="torch:3"), history, gated())
    assert (
        "script was train.py and is new.py; image was torch:2 and is torch:3; "
        "changed train.py; added new.py; removed old.py." in str(refused.value)
    )


@pytest.mark.parametrize("now", [{"requirements": "other.txt"}, {}], ids=["others", "none"])
def test_other_requirements_are_another_release(build, write, now):
    write({"needs.txt": "numpy<2", "same.txt": "numpy<2", "other.txt": "numpy"})
    history = ran(build(requirements="needs.txt"))
    assert passed_release(build(requirements="same.txt"), history, gated())
    with pytest.raises(Refusal, match="the requirements are not the same"):
        passed_release(build(**now), history, gated())


def test_a_large_folder_is_compared_by_its_folders(build, write, monkeypatch):
    monkeypatch.setattr(releases, "MAX_LISTED_FILES", 3)
    write({f"src/{folder}/{number}.py": "" for folder in "ab" for number in range(3)})
    history = ran(build())
    write({"src/b/1.py": "edited"})
    with pytest.raises(Refusal, match=r"changed b/\."):
        passed_release(build(), history, gated())


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ({"state": "failed"}, "this release failed in dev"),
        ({"state": "stopped"}, "was stopped in dev"),
        ({"state": "running"}, "still going in dev"),
        ({"accuracy": 0.9699}, "it was 0.9699 in dev, and must be at least 0.97"),
        ({"accuracy": float("nan")}, "it was nan in dev"),
        ({"acuracy": 1.0}, "Did you mean acuracy"),
    ],
)
def test_a_run_that_did_not_pass_lets_nothing_pass(build, outcome, expected):
    with pytest.raises(Refusal, match=expected):
        passed_release(build(), ran(build(), **outcome), gated(accuracy=0.97))


def test_a_later_failure_of_the_same_release_outweighs_its_success(build):
    with pytest.raises(Refusal, match="failed"):
        passed_release(build(), ran(build(run=2), ran(build()), "failed"), gated())


def test_an_edit_that_is_held_back_does_not_pass_for_the_run_that_goes_on(build, write):
    first = build()
    history = ran(first, state="running")
    write({"src/train.py": "2"})
    history = releases.updated(history, build(), RunStatus("j", first.id, 1, "succeeded", release=first.release()))
    assert passed_release(first, history, gated()).release == first.release()
    with pytest.raises(Refusal, match=r"changed train\.py"):
        passed_release(build(), history, gated())


def test_a_script_on_a_volume_is_never_promoted(build):
    run = build(script="${volumes.v}/train.py")
    with pytest.raises(Refusal, match="cannot be promoted"):
        passed_release(run, ran(run), gated())


def having_used(run, *names, history=(), state="succeeded"):
    used = Event("used", value={"packed": Usage(opened=set(names)).packed(), "nodes": 1})
    status = RunStatus("j", run.id, 1, state, release=run.release(), events=[used])
    return releases.unpack(releases.pack(releases.updated(history, run, status)))


@pytest.mark.parametrize("others", [0, releases.MAX_LISTED_FILES])
def test_only_the_files_that_were_used_must_be_the_same(build, write, others):
    write({"src/.env": "KEY=1", "src/README.md": "", **{f"src/many/{number}": "" for number in range(others)}})
    history = having_used(build(), "train.py", ".env")

    write({"src/README.md": "edited"})
    assert passed_release(build(), history, gated()) == history[0]
    write({"src/.env": "KEY=2"})
    with pytest.raises(Refusal, match="this is not what ran in dev"):
        passed_release(build(), history, gated())


def test_a_rollback_passes_though_the_newer_run_failed_before_it_read_the_edit(build, write):
    history = having_used(build(), "train.py", "old.py")
    write({"src/old.py": "edited"})
    history = having_used(build(), "train.py", history=history, state="failed")

    write({"src/old.py": ""})

    assert passed_release(build(), history, gated()).state == "succeeded"
