import re

import pytest
import yaml
from pydantic import SecretStr, ValidationError

from trainup.spec.job import Job


def job(**settings):
    return Job.model_validate({"script": "a.py", **settings})


@pytest.mark.parametrize(
    ("written", "size"),
    [("2Gi", 2 << 30), ("2 GiB", 2 << 30), ("2g", 2 << 30), ("2G", 2 * 10**9), ("2GB", 2 * 10**9), ("1.5Mi", 3 << 19)],
)
def test_sizes(written, size):
    assert job(resources={"memory": written}).resources.memory == size


@pytest.mark.parametrize(
    ("written", "seconds"), [("72h", 259200), ("1h30m", 5400), ("1h 30min", 5400), ("1.5d", 129600), (90, 90)]
)
def test_durations(written, seconds):
    assert job(timeout=written).timeout == seconds


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("--a 1  --b 'x y'", ("--a", "1", "--b", "x y")),
        ("--a \\\n  1 \\\r\n--b\n", ("--a", "1", "--b")),
        ("'kept \\\n' #not-a-comment", ("kept \\\n", "#not-a-comment")),
        (["--n", 3, True, ""], ("--n", "3", "true", "")),
        (5, ("5",)),
        ("", ()),
        (None, ()),
    ],
)
def test_args(written, words):
    assert job(args=written).args == words


def test_small_conveniences():
    made = job(after="first", resources={"cpu": "500m"}, run=2, env={"N": 10}, procsPerNode="4", timeout=None)
    assert (made.after, made.resources.cpu, made.run, made.env) == (("first",), 0.5, "2", {"N": "10"})
    assert (made.procs_per_node, made.timeout) == (4, None)


@pytest.mark.parametrize(
    "settings",
    [
        {"nodes": 0},
        {"nodes": True},
        {"nodes": 1.5},
        {"nodes": 10**6},
        {"procsPerNode": 0},
        {"procsPerNode": "gpu"},
        {"restarts": -1},
        {"timeout": 0},
        {"timeout": "3 fortnights"},
        {"timeout": "1h30"},
        {"timeout": "-5m"},
        {"resources": {"memory": 2}},
        {"resources": {"shm": "lots"}},
        {"resources": {"cpu": "nan"}},
        {"args": "--name 'open"},
        {"args": "--lr\u00a00.1"},
        {"args": [0.1]},
        {"args": ["a\0b"]},
        {"args": ["2026-01-05T00:00:00Z"]},
        {"args": SecretStr("--token x")},
        {"args": [SecretStr("x")]},
        {"env": {"A B": "x"}},
        {"env": {"A": None}},
        {"env": {"A": "2026-01-05 00:00:00 +0000 UTC"}},
        {"module": "train"},
        {"script": None, "module": "train.py"},
        {"script": " "},
    ],
    ids=str,
)
def test_refused(settings):
    with pytest.raises(ValidationError):
        job(**settings)


@pytest.mark.parametrize(
    "line",
    [
        "python a.py && python b.py",
        "python a.py&&python b.py",
        "python a.py || true",
        "cd src; python a.py",
        "python a.py | tee log",
        "python a.py >log 2>&1",
        "python a.py < in.txt",
        "python a.py &",
        "python a.py --n $(nproc)",
        "python a.py # --quick",
        "python a.py\npython b.py\n",
    ],
)
def test_what_takes_a_shell_is_refused_with_the_form_that_works(line):
    with pytest.raises(ValidationError) as refused:
        Job.model_validate({"command": line})
    form = re.search(r"command: (\[sh, .*\"\])", refused.value.errors()[0]["msg"])[1]
    assert Job.model_validate({"command": yaml.safe_load(form)}).command[2] == line.strip()


@pytest.mark.parametrize(
    "settings",
    [
        {"command": ["a", "-v", "&&", "b"]},
        {"command": ["a", ">", "b"]},
        {"command": "a", "args": "--x 1 > log"},
        {"command": "a --x 1\\ --y 2"},
    ],
    ids=str,
)
def test_the_same_in_a_list_and_in_args(settings):
    with pytest.raises(ValidationError, match=r"only a shell|backslash"):
        Job.model_validate(settings)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("command: a --x 1 \\\n  --y 2", ("a", "--x", "1", "--y", "2")),
        ("command: |\n  a --x 1 \\  \n    y=2\n    --z\n", ("a", "--x", "1", "y=2", "--z")),
        ("command: sh -c 'a && b > c'", ("sh", "-c", "a && b > c")),
        ("command: a my\\ file \\; x#y", ("a", "my file", ";", "x#y")),
        (
            "{command: a, args: '<|endoftext|> http://example.com/?a=1&b=2'}",
            ("a", "<|endoftext|>", "http://example.com/?a=1&b=2"),
        ),
    ],
)
def test_a_command_as_people_type_it(written, words):
    made = Job.model_validate(yaml.safe_load(written))
    assert (*made.command, *made.args) == words


@pytest.mark.parametrize("links", [{"../a": "/b"}, {".": "/b"}, {"a": "b"}, {"a": "/b", "a/c": "/d"}], ids=str)
def test_bad_links(links):
    with pytest.raises(ValidationError):
        job(links=links)
