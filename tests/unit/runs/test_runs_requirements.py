import json
import random

import pytest

from trainup.node.protocol import to_json
from trainup.node.virtualenvs import written_for_pip
from trainup.runs.building import RunBuilder
from trainup.spec.job import Job

PROJECT = '[project]\nname = "owl_calls"\nversion = "2.1"\n'
PACKAGE = PROJECT + 'dependencies = ["numpy>=2"]\n[build-system]\nrequires = ["hatchling"]\n'


@pytest.fixture
def build(tmp_path, write):
    def build_job(files, **settings):
        write({"fit.py": "", **files})
        builder = RunBuilder(tmp_path, {})
        entry = {} if "module" in settings else {"script": "fit.py", "requirements": "needs.txt"}
        run = builder.build("j", Job.model_validate({**entry, **settings}))
        return run or " ".join(map(str, builder.problems))

    return build_job


def test_included_files_are_found_beside_the_one_that_names_them(build, tmp_path):
    files = {
        "needs.txt": "-r sets/base.txt  # most of it\n--constraint=sets/limits.txt\nrich\n",
        "sets/base.txt": "numpy\n-rmore.txt\n--requirement '../needs.txt'",
        "sets/more.txt": "tqdm \\\n  --hash=sha256:00",
        "sets/limits.txt": "# why\nnumpy<3\n",
    }
    written_for_pip(tmp_path, build(files).packages)

    listed = [line for line in (tmp_path / "job-requirements.txt").read_text().splitlines() if line and line[0] != "#"]
    assert listed == ["numpy", "tqdm \\", "  --hash=sha256:00", "rich"]
    assert (tmp_path / "job-constraints.txt").read_text() == "numpy<3\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_read_like_clean_ones(build, tmp_path, encoding):
    clean = build({"needs.txt": "-r sets/a.txt\nrich\n", "sets/a.txt": "numpy\n"})
    (tmp_path / "needs.txt").write_bytes("-r sets\\a.txt\r\nrich\r\n".encode(encoding))
    (tmp_path / "sets/a.txt").write_bytes("numpy\r\n".encode(encoding))
    assert build({}).layers == clean.layers


@pytest.mark.parametrize(
    "line",
    [
        "torch==2.7.1+cu128 ; sys_platform != 'darwin' and platform_release != 'a/b'",
        "owl @ https://example.com/owl-1-py3-none-any.whl",
        "-e git+https://example.com/owl.git@v1#egg=owl",
        "git+ssh://git@example.com/team/owl.git",
        "/opt/wheels/owl-1-py3-none-any.whl",
        "owl @ file:///opt/wheels/owl-1-py3-none-any.whl",
        "--find-links /opt/wheels",
        "-f https://example.com/wheels.html",
        "--extra-index-url https://${USER}:${TOKEN}@example.com/simple",
        "-r https://example.com/needs.txt",
        "numpy  # see ./docs/why",
    ],
)
def test_what_names_nothing_of_the_project_is_left_to_pip(build, line):
    run = build({"needs.txt": line})
    assert (run.packages, run.requirements.own, run.secrets) == (line, None, {})


def test_an_edit_to_an_included_file_makes_another_run_and_release(build):
    files = {"code/fit.py": "", "needs.txt": "-c limits.txt\nnumpy", "limits.txt": "numpy<3"}
    before = build(files, script="code/fit.py")
    after = build({"limits.txt": "numpy<2"}, script="code/fit.py")
    assert before.id != after.id and before.release() != after.release()


def test_a_login_in_the_file_travels_as_a_secret(build):
    run = build({"code/fit.py": "", "needs.txt": "-i https://me:planted@example.com/simple\nowl"}, script="code/fit.py")

    assert "planted" not in json.dumps(to_json(run.launch_request())) + repr(run)
    pip_env = run.launch_request().with_secrets(run.secrets).pip_env
    assert (run.packages.split()[1], pip_env) == (
        "https://${TRAINUP_LOGIN_0}@example.com/simple",
        {"TRAINUP_LOGIN_0": "me:planted"},
    )


@pytest.mark.parametrize(
    ("toml", "extras", "expected"),
    [
        ('dependencies = ["numpy >= 2", "rich; os_name==\'posix\'"]', "", ["numpy>=2", 'rich; os_name == "posix"']),
        ("", "", []),
        (
            'optional-dependencies = {Fast_IO = ["zarr"], all = ["owl-calls[fast-io,all]", "av"]}',
            "[all]",
            ["zarr", "av"],
        ),
        ('[dependency-groups]\na = ["zarr"]\nb = [{include-group = "a"}, "av"]', "[b, a]", ["zarr", "av"]),
        ('dynamic = ["dependencies"]\n[tool.setuptools.dynamic]\ndependencies.file = "listed.in"', "", ["from-a-file"]),
        (
            'dependencies = ["hoot>=1", "torch"]\n[tool.uv.sources]\ntorch = {index = "cpu"}\n'
            'hoot = {git = "https://example.com/hoot", tag = "v1"}',
            "",
            ["hoot @ git+https://example.com/hoot@v1", "torch"],
        ),
    ],
)
def test_a_pyproject_gives_its_dependencies(build, toml, extras, expected):
    run = build({"pyproject.toml": PROJECT + toml, "listed.in": "from-a-file"}, requirements=f"pyproject.toml{extras}")
    assert ([line for line in run.packages.splitlines() if line], run.requirements.own) == (expected, None)


@pytest.mark.parametrize("line", ["-e .", ".", "--editable=./", "-e file:.", "-r pyproject.toml", "-e {project}"])
def test_the_project_itself_runs_from_the_snapshot(build, tmp_path, line):
    files = {"pyproject.toml": PACKAGE, "src/owl/__init__.py": "", "needs.txt": line.format(project=tmp_path)}
    run = build(files)

    assert (run.packages, run.import_paths) == ("numpy>=2\n", ["src"])
    assert (run.requirements.own.requirements, min(run.requirements.own.metadata)) == (
        "",
        "owl_calls-2.1.dist-info/METADATA",
    )
    assert build({"src/owl/__init__.py": "edited"}).layers == run.layers


def test_a_project_that_must_be_built_is_installed_again_only_for_its_build_files(build):
    setup = "open('deps.list'), open('README.md')"
    run = build({"setup.py": setup, "deps.list": "1", "owl/__init__.py": "", "needs.txt": "--pre\nrich\n-e .[gpu]"})

    assert (run.packages, run.requirements.own.requirements) == ("--pre\nrich\n", "--pre\n-e './.[gpu]'\n")
    assert run.import_paths == ["."]
    assert build({"owl/__init__.py": "edited", "README.md": "new"}).layers == run.layers
    assert build({"deps.list": "2"}).layers[1] != run.layers[1]
    assert build({"setup.py": "2"}).layers[1] != run.layers[1]


def test_a_folder_that_pip_copies_is_installed_again_for_any_of_its_files(build):
    run = build({"ops/setup.py": "", "ops/kernel.cu": "1", "needs.txt": "rich\nops/\n"})

    assert (run.packages, run.requirements.own.requirements) == ("rich\n", "./ops\n")
    assert build({"fit.py": "edited"}).layers == run.layers
    edited = build({"ops/kernel.cu": "2"})
    assert edited.layers[0] == run.layers[0] and edited.layers[1] != run.layers[1]


def test_what_is_installed_from_the_code_cannot_move_a_pin(build):
    run = build({"ops/setup.py": "", "needs.txt": "rich[a]==13.0 \\\n  --hash=sha256:00\nnumpy\n./ops"})
    assert run.requirements.own.requirements == "#constraint: rich==13.0\n./ops\n"


def test_the_index_is_not_asked_for_a_package_that_the_code_has(build):
    files = {
        "a/pyproject.toml": '[project]\nname = "lib-a"\noptional-dependencies.fast = ["zarr"]',
        "b/pyproject.toml": '[project]\nname = "b"\ndependencies = ["Lib_A[fast]>=1", "gadget", "ops", "rich"]',
        "c/setup.py": 'setup(name="ops")',
        "gadget-1-py3-none-any.whl": "",
        "needs.txt": "-e b\n-e a\n./c\ngadget-1-py3-none-any.whl",
    }
    assert build(files).packages == "zarr\nrich\n"


def test_an_exported_file_has_all_the_dependencies_of_its_project(build):
    run = build({"pyproject.toml": PACKAGE, "needs.txt": "-e .\nnumpy==2.1 --hash=sha256:00\n"})
    assert run.packages == "numpy==2.1 --hash=sha256:00\n" and run.requirements.own.metadata


POETRY = """
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.10"
rich = "^13.1"
tools = {path = "libs/tools", develop = true}
hoot = {git = "https://example.com/hoot.git", rev = "abc"}
zarr = {version = "~2.3", optional = true}
[tool.poetry.extras]
fast = ["zarr"]
[tool.poetry.group.dev.dependencies]
av = "12.0"
"""


@pytest.mark.parametrize(
    ("toml", "extras", "expected"),
    [
        (POETRY, "", ["rich<14.0,>=13.1", "of-tools", "hoot @ git+https://example.com/hoot.git@abc"]),
        (
            POETRY.replace("rich", "#").replace("tools", "#", 1).replace("hoot", "#", 1),
            "[fast,dev]",
            ["zarr<2.4,>=2.3", "av==12.0"],
        ),
        (PROJECT + 'dependencies = ["tools"]' + POETRY, "", ["of-tools"]),
    ],
    ids=["1", "extras", "2"],
)
def test_poetrys_tables_are_read(build, toml, extras, expected):
    files = {"pyproject.toml": toml, "libs/tools/pyproject.toml": '[project]\nname="tools"\ndependencies=["of-tools"]'}
    assert build(files, requirements=f"pyproject.toml{extras}").packages.splitlines() == expected


def test_with_wheels_of_its_own_everything_is_installed_beside_the_code(build):
    run = build({"wheels/owl-1-py3-none-any.whl": "", "needs.txt": "--no-index\n-f wheels\nowl"})
    assert (run.packages, run.requirements.own.requirements) == ("", "--no-index\nowl\n--find-links wheels\n")


@pytest.mark.parametrize(
    ("files", "settings", "expected"),
    [
        ({"src/owl/fit.py": ""}, {"module": "owl.fit"}, ["src"]),
        ({"src/owl/__main__.py": ""}, {"module": "owl", "code": "."}, ["src"]),
        ({"src/owl/calls.py": "", "setup.py": "setup()"}, {"requirements": None}, ["src"]),
        ({"owl_calls/__init__.py": "", "pyproject.toml": PACKAGE}, {"requirements": None}, ["."]),
        ({"lib/owl/__init__.py": "", "setup.py": "setup(package_dir={'': 'lib'})"}, {"requirements": "."}, ["lib"]),
        ({"setup.cfg": "[options]\npackage_dir =\n    = lib"}, {"requirements": "."}, ["lib"]),
        ({"datasets/__init__.py": "", "pyproject.toml": PACKAGE}, {"requirements": None}, []),
        ({"src/datasets/__init__.py": "", "pyproject.toml": "[tool.ruff]"}, {"requirements": None}, []),
        ({"src/datasets/a.py": "", "b.py": "import src.datasets", "setup.py": "setup()"}, {"requirements": None}, []),
        ({"src/datasets/__init__.py": ""}, {"requirements": None}, []),
        ({"src/__init__.py": "", "src/datasets/__init__.py": "", "setup.py": ""}, {"requirements": None}, []),
    ],
)
def test_a_folder_is_on_the_path_only_where_it_holds_the_projects_packages(build, files, settings, expected):
    run = build(files, **settings)
    assert run.import_paths == expected and set(files) <= set(run.snapshot.listing)


@pytest.mark.parametrize(
    ("files", "written", "expected"),
    [
        ({"needs.txt": "-r gone.txt"}, "needs.txt", "gone.txt, which needs.txt names, cannot be read"),
        ({"needs.txt": "./ops"}, "needs.txt", "git submodule update"),
        ({"needs.txt": "./ops", "ops/setup.py": "", ".gitignore": "ops"}, "needs.txt", "ops, which is not shipped"),
        ({"needs.txt": "-r a\n-r b", "a": "#" * 600_000, "b": "#" * 600_000}, "needs.txt", "larger than 1 MiB"),
        ({"needs.txt": "-r 0", **{str(n): f"-r {n + 1}" for n in range(200)}}, "needs.txt", "more than 100 files"),
        ({"uv.lock": ""}, "uv.lock", "uv export"),
        ({"environment.yml": ""}, "environment.yml", "conda environment"),
        ({"pyproject.toml": "[project"}, "pyproject.toml", "is not valid TOML"),
        ({"pyproject.toml": "[tool.ruff]"}, "pyproject.toml", "lists no dependencies"),
        ({"pyproject.toml": PROJECT + "optional-dependencies.train = []"}, "pyproject.toml[trian]", "mean train?"),
        ({"pyproject.toml": PROJECT + 'dependencies = ["a = 1"]'}, "pyproject.toml", "is not a requirement"),
        (
            {"pyproject.toml": PROJECT + 'dependencies = ["hoot"]\n[tool.uv.sources]\nhoot.index = "ours"'},
            "pyproject.toml",
            "takes hoot from a source that only uv or Poetry can use",
        ),
    ],
)
def test_what_cannot_be_installed_is_refused_with_its_cause(build, files, written, expected):
    assert expected in build(files, requirements=written)


def test_any_text_is_read_or_refused(build):
    pieces = [
        "-r",
        "-e",
        "-c",
        "-f",
        " ",
        "\n",
        "\\\n",
        ".",
        "..",
        "/",
        "[",
        "]",
        "a",
        "@",
        "file:",
        "://",
        "#",
        "'",
        "\0",
    ]
    pieces += ["needs.txt", "pyproject.toml", ".whl", ";", "--", "=", "x" * 300]
    chance = random.Random(20)
    for _ in range(400):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 12)))
        outcome = build({"needs.txt": text, "pyproject.toml": PACKAGE})
        assert "jobs.j.requirements" in outcome if isinstance(outcome, str) else outcome.layers, text
