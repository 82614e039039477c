"""Real processes under the launcher use some files of a folder. Which edits to that folder then count?"""

import sys
from dataclasses import replace

import pytest
from launch_machines import status_of

from tests.support import until
from trainup.node import walking
from trainup.node.launch import verbs
from trainup.node.protocol import Origin
from trainup.node.usage import Usage
from trainup.runs import edits
from trainup.runs.building import RunBuilder
from trainup.spec.job import Job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which files are opened")

# Not its path: a file counts if the command names it, and the checkout may be in a folder such as "new" or "docs".
PYTHON = "python3"
FOLDER = {
    "README.md": "",
    "sample.py": "import model",
    "model.py": "",
    "pkg/__init__.py": "",
    "pkg/used.py": "",
    "pkg/unused.py": "",
    "conf/a.yaml": "",
    "conf/b.yaml": "",
    "data/0.txt": "",
    "docs/plan.md": "",
    "marker": "",
}


class Study:
    def __init__(self, machine, folder):
        self.machine, self.folder, self.job = machine, folder, {}
        self.write(FOLDER)

    def write(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)

    def build(self):
        return RunBuilder(self.folder, {}).build("train", Job.model_validate({"code": ".", **self.job}))

    def start(self, *command, **job):
        self.job = {"command": list(command), **job}
        run = self.ran = self.build()
        request = replace(
            run.launch_request(), root=str(self.machine.root), source=str(self.folder), gpus=0, checks="off"
        )
        verbs.close(*self.machine.about())
        status_of(verbs.start(replace(request, origin=Origin(run.settings, run.code_digest)), run.snapshot.archive))

    def run(self, *command, state="succeeded", **job):
        self.start(*command, **job)
        assert self.machine.ended().state == state, self.machine.log()

    def python(self, source, *options, **job):
        self.write({"main.py": source})
        self.run(PYTHON, *options, "main.py", **job)

    def counted(self, *names, removed=(), status=None):
        self.write({**dict.fromkeys(names, "# edited"), **dict.fromkeys(removed)})
        return sorted(edits.between(self.build(), status or self.machine.report(), self.ran.listing).counted)


@pytest.fixture
def study(machine, tmp_path):
    return Study(machine, tmp_path / "code")


def test_of_the_files_that_were_there_only_those_opened_count(study):
    study.python("import model, pkg.used, importlib.metadata as m; open('conf/a.yaml'); list(m.entry_points())")

    new = ["NOTES.md", "analysis.py", "pkg/new.py", "conf/c.yaml", "docs/more.md", "notes/monday.txt"]
    assert study.counted(*FOLDER, *new) == ["conf/a.yaml", "model.py", "pkg/__init__.py", "pkg/used.py"]


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("import glob; glob.glob('data/*')", ["data/1.txt", "data/new/2.txt"]),
        ("import os; list(os.walk('docs'))", ["docs/more.md"]),
        ("import pathlib; list(pathlib.Path().glob('*.ini'))", ["NOTES.md", "extra/x.py", "json.py", "local.ini"]),
        ("import os; os.path.exists('local' + '.' + 'ini')", ["local.ini"]),
        ("import pathlib; pathlib.Path('ex' + 'tra').is_dir()", ["extra/x.py"]),
        ("try: open('local' + '.' + 'ini')\nexcept OSError: pass", ["local.ini"]),
        ("try: import extra.x\nexcept ImportError: pass", ["extra/x.py"]),
        ("import sys; sys.modules.pop('json'); import json", ["json.py"]),
        ("import os; os.system('ls data')", ["data/1.txt", "data/new/2.txt"]),
        ("open('local.' 'ini', 'w')", []),
    ],
)
def test_a_new_file_counts_if_python_would_have_found_it(study, source, found):
    study.python(f"import model\n{source}")

    new = ["NOTES.md", "data/1.txt", "data/new/2.txt", "docs/more.md", "local.ini", "extra/x.py", "json.py"]
    assert study.counted(*new) == found


def test_a_removed_file_counts_if_it_was_seen(study):
    study.python("import os; os.listdir('data'); os.path.exists('mar' + 'ker')")

    assert study.counted(removed=["marker", "data/0.txt", "README.md", "docs/plan.md"]) == ["data/0.txt", "marker"]


def test_a_shell_script_is_followed_too(study):
    study.write({"run.sh": "cat conf/a.yaml data/*; [ ! -f local.sh ] || . ./local.sh"})
    study.run("sh", "run.sh")

    new = ["note.txt", "other.sh", "local.sh", "data/1.bin", "conf/c.yaml"]
    assert study.counted(*FOLDER, *new) == ["conf/a.yaml", "data/0.txt", "data/1.bin", "local.sh"]


def test_a_glob_of_the_shell_is_seen_in_a_folder_that_python_imports_from(study):
    study.write(
        {
            "main.py": "import model, pkg.used",
            "run.sh": f"for f in *.ini pkg/*; do case $f in *) : $*;; esac; done; {PYTHON} main.py",
        }
    )
    study.run("sh", "run.sh")

    assert study.counted("NOTES.md", "eval.sh", "first.ini", "pkg/b.py") == ["first.ini", "pkg/b.py"]


def test_a_python_that_tells_nothing_makes_any_new_file_beside_its_modules_count(study):
    study.python("import model", "-E")

    assert study.counted("README.md", "model.py", "NOTES.md", "docs/more.md") == ["NOTES.md", "model.py"]


def test_what_has_made_the_files_of_a_resumed_folder_counts(study, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    source = "import model, os\nif not os.path.exists('cache'): open('cache', 'w').write(open('conf/a.yaml').read())"
    study.python(source, resume=True)
    study.python(source, resume=True, run="2")
    assert study.counted("model.py", "sample.py", "conf/a.yaml", "plot.py") == ["conf/a.yaml", "model.py"]

    (study.machine.root / "cwd/train/1/.trainup-used-0.json").unlink()  # as an earlier release has left it
    study.python(source, resume=True, run="3")
    assert study.counted("README.md") == ["README.md"]


def test_code_that_is_read_from_the_project_itself_counts(study, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    study.write({"src/lib/__init__.py": "", "src/lib/unused.py": "", "main.py": "import lib"})
    line = f"cat {study.folder}/conf/a.yaml; {PYTHON} main.py"
    for run in "12":  # the second time from its bytecode
        study.run("sh", "-c", line, env={"PYTHONPATH": str(study.folder / "src")}, run=run)

    edited = ["README.md", "conf/a.yaml", "src/lib/__init__.py", "src/lib/unused.py"]
    assert study.counted(*edited) == ["conf/a.yaml", "src/lib/__init__.py"]


def test_a_project_may_be_in_a_folder_that_is_named_like_pythons_own(machine, tmp_path):
    study = Study(machine, tmp_path / "my-packages/code")
    study.run(PYTHON, "-c", "import model", env={"PYTHONPATH": str(study.folder), "PYTHONSAFEPATH": "1"})

    assert study.counted("model.py", "sample.py") == ["model.py"]


def test_what_a_shell_only_tests_for_counts(study):
    study.write({"run.sh": '[ -f "conf/$1.env" ]; [ -s marker ]; [ -x sample.py ]; true'})
    study.run("sh", "run.sh", "big")
    (study.folder / "sample.py").chmod(0o755)

    assert study.counted("conf/big.env", "conf/small.env", "marker") == ["conf/big.env", "marker", "sample.py"]


def test_what_only_an_earlier_attempt_or_another_node_has_used_counts(study):
    first = 'if [ "$TORCHELASTIC_RESTART_COUNT$PET_NODE_RANK" = 01 ]; then cat conf/b.yaml; exit 3; fi'
    study.run("sh", "-c", first, nodes=2, restarts=1)

    assert study.counted("conf/a.yaml", "conf/b.yaml", "docs/more.md") == ["conf/b.yaml"]


def test_after_a_failure_any_new_file_counts(study):
    study.python("import model; 1 / 0", state="failed")

    assert study.counted("README.md", "model.py", "docs/more.md") == ["docs/more.md", "model.py"]


def test_a_run_that_goes_on_has_time_to_come_to_its_code(study):
    study.start("sh", "-c", 'cat model.py; touch "$TRAINUP_OUTPUT/read"; sleep 60')
    status = until(lambda: (found := study.machine.report()).usage.opened and found)
    list(walking.files(status.cwd))

    old = replace(study.machine.stop(), state="running", started_at=status.started_at - edits.SETTLES_WITHIN)
    assert study.counted("README.md", "docs/more.md", "model.py", "sample.py", status=status) == [
        "model.py",
        "sample.py",
    ]
    assert study.counted(status=old) == ["model.py"]


def test_every_file_counts_when_the_kernel_has_lost_events(study):
    # The launcher stands still, as on a machine that is swapping.
    flood = "for _ in range(20000): open('model.py'), open('marker')"
    study.python(f"import os\nos.kill(os.getppid(), 19)\n{flood}\nos.kill(os.getppid(), 18)")

    assert study.counted("README.md", "NOTES.md") == ["NOTES.md", "README.md"]
    assert "It is not known which files the run used" in study.machine.log()


@pytest.mark.parametrize(
    ("lacking", "why"),
    [
        ({"origin": None}, "an earlier release"),
        ({"events": ()}, "has not said"),
        ({"nodes": 2}, "not all of its nodes"),
    ],
)
def test_in_doubt_any_change_counts(study, lacking, why):
    study.run("true")
    study.write({"README.md": "edited"})

    edit = edits.between(study.build(), replace(study.machine.report(), **lacking), study.ran.listing)

    assert edit.matters and why in edit.why


def test_a_secret_in_a_path_is_not_recorded(machine):
    machine.start("os.path.exists(os.environ['KEY'])", command=[PYTHON, "main.py"], secretEnv={"KEY": "planted"})

    assert "planted" not in repr(machine.ended().usage) and machine.report().state == "succeeded"


def test_a_usage_too_large_to_send_gives_up_only_its_fullest_folders():
    many = {f"images/{hash(str(number))}.png" for number in range(20_000)}

    usage = Usage.unpacked([Usage(opened={"train.py", *many}).packed()])

    assert (usage.opened, usage.trees) == ({"train.py"}, {"images"})


def test_the_hooks_leave_the_standard_library_as_it_was(study):
    study.python(
        """if True:
        import copy, inspect, os, pathlib, pickle, shutil
        class Accessor: stat = os.stat
        assert Accessor().stat(".") == os.stat(path=".", follow_symlinks=True) == os.stat(os.open(".", os.O_RDONLY))
        assert pickle.loads(pickle.dumps(os.stat)) is copy.deepcopy(os.stat) is os.stat
        assert shutil.rmtree.avoids_symlink_attacks and os.stat in os.supports_follow_symlinks
        assert "dir_fd" in inspect.signature(os.stat).parameters and not os.path.exists("a\\0b")
        from unittest import mock
        with mock.patch("builtins.open") as opener: os.path.exists("new")
        opener.assert_not_called()
        shutil.rmtree(shutil.copytree("conf", b"copy\\xff".decode(errors="surrogateescape")))
        """
    )
