"""The manual and the examples agree with the code."""

import json
import re
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from scripts import manual
from trainup.project.config import StackConfig
from trainup.project.files import Project
from trainup.spec.parsing import parse

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
STACKS = {
    **{path.name: path.read_text() for path in [ROOT / "Pulumi.dev.yaml", *sorted((ROOT / "examples").glob("*.yaml"))]},
    **{
        f"{page.relative_to(ROOT)}-{number}": block
        for page in PAGES
        for number, block in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
    },
}


@pytest.fixture(scope="module")
def schema():
    return jsonschema.Draft202012Validator(json.loads((ROOT / "docs/stack.schema.json").read_text()))


def test_generated_pages_are_current():
    stale = [name for name, text in manual.pages().items() if (ROOT / "docs" / name).read_text() != text]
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
def test_the_schema_catches_errors(schema, config):
    assert not schema.is_valid({"config": config})


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links_of(page):
    """Each link within the repository, as the file that it leads to and its anchor."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links_of(ROOT / "README.md")}
    assert [page for page in PAGES[1:] if page.resolve() not in listed] == []


def test_every_setting_says_what_it_means():
    rows = [line for line in (ROOT / "docs/reference/keys.md").read_text().splitlines() if line.startswith("| `")]
    assert rows and [row for row in rows if row.endswith("|  |")] == [], "put a docstring under the field"
