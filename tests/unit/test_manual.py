"""The manual and the examples agree with the code."""

import json
import re
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from trainup import reference
from trainup.project.config import StackConfig
from trainup.project.files import Project
from trainup.spec.parsing import parse

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STACKS = {
    **{path.name: path.read_text() for path in [ROOT / "Pulumi.dev.yaml", *sorted((ROOT / "examples").glob("*.yaml"))]},
    **{
        f"{page.name}-{number}": block
        for page in PAGES
        for number, block in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
    },
}


@pytest.fixture(scope="module")
def schema():
    return jsonschema.Draft202012Validator(json.loads((ROOT / "docs/stack.schema.json").read_text()))


def test_generated_pages_are_current():
    stale = [name for name, text in reference.pages().items() if (ROOT / "docs" / name).read_text() != text]
    assert stale == [], "run `make docs`"


@pytest.mark.parametrize("name", STACKS)
def test_every_example_of_settings_is_valid(name, tmp_path, schema):
    document = yaml.safe_load(STACKS[name])
    config = document.get("config", document)
    assert any(key.startswith("trainup:") for key in config), "write the example from its trainup: key down"
    config = {key: value.get("value", value) if isinstance(value, dict) else value for key, value in config.items()}
    shutil.copy(ROOT / "Pulumi.yaml", tmp_path)
    (tmp_path / "Pulumi.example.yaml").write_text(yaml.safe_dump({"config": config}))
    assert parse(StackConfig(Project.around(tmp_path), "example").from_files()).problems == ()
    schema.validate({"config": config})


@pytest.mark.parametrize(
    "config", [{"trainup:job": {}}, {"trainup:overrides": {"j": {"nodez": 1}}}, {"trainup:target": {"kind": "hots"}}]
)
def test_the_schema_catches_mistakes(schema, config):
    assert not schema.is_valid({"config": config})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_setting_says_what_it_means():
    rows = [line for line in (ROOT / "docs/reference.md").read_text().splitlines() if line.startswith("| `")]
    assert rows and [row for row in rows if row.endswith("|  |")] == [], "put a docstring under the field"
