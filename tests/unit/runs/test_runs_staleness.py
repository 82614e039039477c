import pytest

from trainup.cli import report
from trainup.runs import lifecycle, releases, staleness
from trainup.runs.building import RunBuilder
from trainup.runs.releases import passed_releases
from trainup.runs.status import Provenance, RunStatus
from trainup.spec.job import Job
from trainup.spec.problems import Refusal
from trainup.spec.promotion import Promotion
from trainup.spec.settings import Settings

JOBS = {
    "train": Job(command=("train",), args=("${volumes.data}",)),
    "evaluate": Job(command=("evaluate",), after=("train",)),
    "report": Job(command=("report",), after=("evaluate",)),
}
GATED = Promotion.model_validate({"stack": "dev", "gates": {"evaluate": {"score": 0.9}}})


def ran(job, execution=1, run_id="id", after=None, files=None, **more):
    provenance = Provenance("me", after or {}, files or {})
    return RunStatus(job, run_id, execution, "succeeded", **{"provenance": provenance, **more})


def stale(*statuses, files=None):
    marked = staleness.marked({each.job: each for each in statuses}, JOBS, files or {})
    return {job: status.stale for job, status in marked.items() if status.stale}


def test_a_rerun_makes_all_that_came_after_it_stale():
    later = ran("evaluate", after={"train": 1}), ran("report", after={"evaluate": 1})
    assert stale(ran("train"), *later) == {}
    assert stale(ran("train", 2), *later) == {
        "evaluate": "it came after train, which has run again since (#2)",
        "report": "it came after evaluate, whose result is stale",
    }


def test_an_after_that_was_added_later_counts():
    assert stale(ran("train", started_at=1), ran("evaluate", started_at=2)) == {}
    assert list(stale(ran("train", 2, started_at=3), ran("evaluate", started_at=2))) == ["evaluate"]


def test_only_a_volume_that_it_names_counts():
    train = ran("train", files={"data": "1"})
    assert stale(train, files={"data": "1", "other": "2"}) == stale(train) == {}
    assert "the volume data" in stale(train, files={"data": "2"})["train"]


def test_the_records_of_an_earlier_release_are_judged_by_their_times():
    def old(job, started_at):
        return ran(job, provenance=None, started_at=started_at)

    assert stale(old("train", 1), old("evaluate", 2)) == {}
    assert (
        list(stale(old("train", 3), old("evaluate", 2)))
        == list(stale(ran("train"), old("evaluate", 2)))
        == ["evaluate"]
    )
    assert list(stale(old("train", 1), files={"data": "1"})) == ["train"]


def test_status_shows_what_is_stale_held_back_or_not_a_number(capsys):
    metrics = {"a": 0.1, "b": 0.2, "c": 0.3, "val": {"loss": "nan"}}
    report.show({"j": ran("j", metrics=metrics, stale="the sky fell", is_held_back=True)}, as_json=False)
    said = capsys.readouterr().out
    assert "succeeded, stale, edit held back" in said and "val.loss=nan a=0.1" in said and "the sky fell" in said


@pytest.fixture
def promoted(tmp_path):
    def runs(**commands):
        jobs = {name: job.model_copy(update={"command": (commands.get(name, name),)}) for name, job in JOBS.items()}
        return {name: RunBuilder(tmp_path, {"data": "/data"}).build(name, job) for name, job in jobs.items()}

    def note(run, *args, **more):
        status = ran(run.name, *args, run_id=run.id, release=run.release(), metrics={"score": 1}, **more)
        histories[run.name] = releases.updated(histories.get(run.name, []), run, status)

    def promote(starting, here):
        return list(passed_releases(starting, here, JOBS, histories, GATED))

    histories = {}
    note(runs()["train"], files={"data": "1"})
    note(runs()["evaluate"], after={"train": 1})
    return runs, note, promote, histories


def test_a_stale_gate_stops_the_job_that_it_judges_though_its_own_job_does_not_start(promoted):
    runs, note, promote, _ = promoted
    assert promote(["train"], runs()) == ["train"]
    note(runs(train="diverges")["train"], 2)
    note(runs()["evaluate"], after={"train": 1}, stale="train has run again")
    for here in (runs(train="diverges"), {"train": runs(train="diverges")["train"]}):
        with pytest.raises(Refusal, match=r"jobs\.evaluate: its result in dev is stale"):
            promote(["train"], here)


def test_a_rollback_passes_only_with_results_that_belong_together(promoted):
    runs, note, promote, histories = promoted
    newer = runs(train="newer", evaluate="newer")
    note(newer["train"], 2)
    note(newer["evaluate"], 2, after={"train": 2})
    assert promote(["train"], runs()) == promote(["train"], newer) == ["train"]
    with pytest.raises(Refusal, match="came after another run of train"):
        promote(["train"], runs(train="newer"))
    histories["train"] = releases.with_changed_files(histories["train"], {"data": "2"})
    with pytest.raises(Refusal, match="volume data have changed"):
        promote(["train"], runs())


def test_a_skipped_job_is_not_interrupted(tmp_path):
    jobs = {"edited": Job(command=("a",), interrupt=True), "off": Job(command=("a",), interrupt=True, enabled=False)}
    runs = {"edited": RunBuilder(tmp_path, {}).build("edited", jobs["edited"])}
    going = {name: RunStatus(name, "earlier", 1, "running") for name in jobs}
    assert len(lifecycle.plan(Settings(None, jobs), runs, going).stopping) == 2
    plan = lifecycle.plan(Settings(None, jobs), runs, going, skipped=jobs)
    assert (plan.stopping, plan.problems, plan.steps["edited"].starts) == ((), (), False)
