import pytest
from pydantic import SecretStr

from trainup.spec.parsing import parse
from trainup.spec.problems import Refusal

JOB = {"script": "a.py"}


def said(**config):
    return [str(problem) for problem in parse(config).problems]


def test_no_settings_mean_local_with_no_jobs():
    parsed = parse({"volumes": ""})
    assert (parsed.settings.kind, parsed.settings.jobs, parsed.problems) == ("local", {}, ())


def test_overrides_merge_into_maps_and_replace_the_rest():
    base = {**JOB, "args": ["a"], "env": {"A": "1", "B": "2"}, "resources": {"cpu": 1}, "timeout": "1h"}
    change = {"module": "pkg", "args": ["b"], "env": {"B": None, "C": "3"}, "resources": {"gpu": 8}, "timeout": None}
    job = parse({"jobs": {"j": base}, "overrides": {"j": change}}).settings.jobs["j"]
    assert (job.script, job.module, job.args, job.timeout) == (None, "pkg", ("b",), None)
    assert (job.env, job.resources.cpu, job.resources.gpu) == ({"A": "1", "C": "3"}, 1, 8)


def test_jobs_come_after_those_they_wait_for():
    jobs = {"a": {**JOB, "after": "b"}, "b": {**JOB, "after": "c"}, "c": JOB}
    assert list(parse({"jobs": jobs}).settings.jobs) == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("config", "start", "remedy"),
    [
        ({"job": {}}, "job: there is no such setting.", "Did you mean jobs?"),
        ({"jobs": [JOB]}, "jobs: this list must be a map", "name"),
        ({"jobs": {"j": "a.py"}}, 'jobs.j: "a.py" must be a map', "Indent"),
        ({"jobs": {"j": None}}, "jobs.j: it has nothing to run.", "Add script"),
        ({"jobs": {"j": {**JOB, "procs_per_node": 1}}}, "jobs.j.procs_per_node:", "Did you mean procsPerNode?"),
        ({"jobs": {"j": {**JOB, "resources": {"gpus": 1}}}}, "jobs.j.resources.gpus:", "Did you mean gpu?"),
        ({"jobs": {"j": {**JOB, "wait": "finish"}}}, 'jobs.j.wait: "finish" is not', "Did you mean finished?"),
        ({"jobs": {"j": {**JOB, "nodes": 0}}}, "jobs.j.nodes: 0 is too small.", "Use 1 or more."),
        ({"jobs": {"j": {**JOB, "env": {"1A": "x"}}}}, 'jobs.j.env.1A: "1A" is not', "letters"),
        ({"jobs": {"j": JOB}, "overrides": {"j": {"nodes": "x"}}}, 'overrides.j.nodes: "x" must', "2"),
        ({"jobs": {"j": JOB}, "overrides": {"j": False}}, "overrides.j: false must be a map.", "enabled: false"),
        ({"jobs": {"mnist": JOB}, "overrides": {"mnst": {}}}, "overrides.mnst: there is no", "Did you mean mnist?"),
        ({"jobs": {"j": {"env": {"A": SecretStr("x")}}}}, "jobs.j: it has only env.", "trainup:overrides.j.env"),
        ({"jobs": {"../j": JOB}}, 'jobs.../j: "../j" is not a valid name.', "letters"),
        ({"jobs": {"J": JOB, "j": JOB}}, "jobs.j: it differs from J only in case", "Rename"),
        ({"jobs": {"j": {**JOB, "after": "j"}}}, "jobs.j.after: j after j is a circle", "Remove"),
        ({"jobs": {"a": {**JOB, "enabled": False}, "b": {**JOB, "after": "a"}}}, "jobs.b.after: a is disabled", "[]"),
        ({"target": {"kind": "locl"}}, 'target.kind: "locl" is not a kind', "Did you mean local?"),
        ({"target": {"hosts": {}}}, "target.kind: it is missing.", "local"),
        ({"target": "local"}, 'target: "local" must be a map', "{kind: local}"),
        ({"volumes": {"v": {"files": {"../x": "x"}}}}, "volumes.v.files.../x:", "such as data/mnist"),
    ],
)
def test_a_mistake_has_a_path_a_value_and_a_remedy(config, start, remedy):
    [problem] = said(**config)
    first, second = problem.split("\n  ")
    assert first.startswith(start) and remedy in second


def test_a_job_with_a_mistake_is_still_checked_against_the_others():
    problems = said(jobs={"j": {**JOB, "nodes": 0, "restart": 1, "after": "nobody"}})
    assert sorted(problem.partition(":")[0] for problem in problems) == [
        "jobs.j.after",
        "jobs.j.nodes",
        "jobs.j.restart",
    ]


def test_no_message_shows_a_secret():
    secret = SecretStr("hunter2")
    problems = said(jobs={"j": {**JOB, "args": secret, "nodes": secret, "env": [secret], "wait": secret}})
    assert len(problems) == 4 and "hunter2" not in "".join(problems)


def test_a_flood_of_mistakes_is_cut_short():
    problems = parse({"jobs": {f"j{number}": {} for number in range(200)}}).problems
    assert str(Refusal(problems)).endswith("... and 150 more.")


@pytest.mark.parametrize("wrap", [str, SecretStr])
def test_a_webhook_is_taken_as_pasted_and_never_shown(wrap):
    settings = parse({"notify": wrap(" https://hooks.example.com/T0/key?a=1\n")}).settings
    assert settings.notify == "https://hooks.example.com/T0/key?a=1" and "key" not in repr(settings)

    for wrong in ("hooks.example.com/key", "file:///key", "https:///key", "https://example.com:x/key", "http://a/k ey"):
        [problem] = said(notify=wrap(wrong))
        assert problem.startswith("notify: it is not the URL of a webhook.") and wrong not in problem
    assert said(notify={"url": "https://hooks.example.com/key"}) and not said(notify="")
