import json

import pytest
from pydantic import SecretStr

from trainup.project.config import StackConfig
from trainup.project.files import Project
from trainup.spec.problems import Refusal

PROJECT = "name: demo\nconfig:\n  trainup:jobs:\n    value:\n      j: {script: a.py}\n"


@pytest.fixture
def config(tmp_path):
    def read(stack, encoding="utf-8"):
        (tmp_path / "Pulumi.yaml").write_text(PROJECT)
        (tmp_path / "Pulumi.dev.yaml").write_bytes(stack.encode(encoding))
        return StackConfig(Project.around(tmp_path), "dev")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(config, encoding):
    text = "# 训练\nx: &big {nodes: 02, wait: finished}\nconfig:\n  trainup:overrides:\n    j: {<<: *big, wait: on}\n"
    assert config(text.replace("\n", "\r\n"), encoding).from_files() == {
        "jobs": {"j": {"script": "a.py"}},
        "overrides": {"j": {"nodes": 2, "wait": "on"}},
    }


def test_a_stacks_jobs_replace_the_projects(config):
    assert config("config:\n  trainup:jobs: {k: {}}\n").from_files() == {"jobs": {"k": {}}}


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("config:\n  trainup:overrides: {j: {env: {A: a, B: {secure: v1}}}}\n", ["str", "SecretStr"]),
        ("environment: [from-esc]\n", ["SecretStr", "SecretStr"]),
    ],
    ids=["the file tells which", "it does not"],
)
def test_secrets_are_marked(config, text, kinds):
    passed = {"trainup:overrides": json.dumps({"j": {"args": "x", "env": {"A": "a", "B": "b"}}})}
    job = config(text).from_pulumi(passed, passed)["overrides"]["j"]
    assert [type(value).__name__ for value in job["env"].values()] == kinds
    assert job["args"] == "x"


def test_a_mirrors_login_is_a_secret_where_the_file_does_not_tell(config):
    private, public = "https://me:pw@example.com/simple", "https://example.com/simple"
    passed = {"trainup:target": json.dumps({"packages": {"pipIndex": private, "pipExtraIndexes": [public, private]}})}
    packages = config("environment: [from-esc]\n").from_pulumi(passed, passed)["target"]["packages"]
    assert packages == {"pipIndex": SecretStr(private), "pipExtraIndexes": [public, SecretStr(private)]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("config:\n\ttrainup:jobs: 1\n", "Pulumi.dev.yaml cannot be read.*line 2"),
        ("config: {'trainup:x': &a [*a]}", "anchor"),
    ],
)
def test_a_broken_file_is_refused(config, text, expected):
    with pytest.raises(Refusal, match=expected):
        config(text).from_files()


@pytest.mark.parametrize("number", ["12345678901234567890", "9007199254740993", "-" + "9" * 400])
def test_a_long_number_arrives_as_written(config, number):
    read = config(f"config:\n  trainup:overrides:\n    j: {{env: {{SEED: {number}}}}}\n")
    as_pulumi_has_it = {"trainup:overrides": json.dumps({"j": {"env": {"SEED": float(number)}}})}
    assert read.from_pulumi(as_pulumi_has_it, [])["overrides"] == read.from_files()["overrides"]
    assert read.from_files()["overrides"]["j"]["env"] == {"SEED": number} and read.retyped("overrides") == [number]
