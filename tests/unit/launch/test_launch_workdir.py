"""The working folder: it lasts, and takes new code without losing what a job wrote."""

import json
import shutil
import venv
from pathlib import Path

import pytest
from launch_machines import archive

from trainup.node import pod
from trainup.node.launch import verbs
from trainup.node.launch.workdir import Workdir


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cwd").mkdir()
    return tmp_path / "cwd"


@pytest.fixture
def ship(tmp_path, folder):
    def ship(files, links=None):
        (packed := tmp_path / "code.tar.gz").write_bytes(archive(files))
        said = []
        workdir = Workdir(str(folder), said.append)
        workdir.put_links(links or {})
        workdir.put_code(packed, "an execution")
        return said

    return ship


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".trainup"))
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_new_code_replaces_only_code(ship, folder):
    ship({"train.py": "1", "gone/old.py": "", "out/best.pt": "shipped", "both": "1", "dropped": "1", "now/a": ""})
    for name in ("out/best.pt", "out/last.pt", "both", "dropped", "new.py"):
        (folder / name).write_text("the job's")

    said = ship({"train.py": "2", "out/best.pt": "shipped", "both": "2", "new.py": "2", "now": "a file"})

    assert contents(folder) == {
        **dict.fromkeys(["out/best.pt", "out/last.pt", "dropped", "both.kept-1", "new.py.kept-1"], "the job's"),
        **dict.fromkeys(["train.py", "both", "new.py"], "2"),
        "now": "a file",
    }
    assert not (folder / "gone").exists() and len(said) == 2


def test_large_files_are_replaced_and_kept_as_small_ones_are(ship, folder):
    old, new = "1" * (2 << 20), "2" * (2 << 20)
    ship({"same": old, "edited": old, "both": old})
    for name in ("same", "both"):
        (folder / name).write_text("the job's")

    ship({"same": old, "edited": new, "both": new})

    assert contents(folder) == {"same": "the job's", "edited": new, "both": new, "both.kept-1": "the job's"}
    assert len(list(folder.glob(".trainup*"))) == 1


def test_an_unpacking_that_was_killed_is_finished_without_a_trace(ship, folder):
    (folder / "whole").write_text("1")
    (folder / "begun").touch()

    assert ship({"whole": "1", "begun": "2", "due": "3"}) == []
    assert contents(folder) == {"whole": "1", "begun": "2", "due": "3"}


def test_code_is_never_written_through_a_link(ship, folder, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "prepare.py").write_text("on the volume")
    ship({"data/prepare.py": "1"})
    ship({}, {"data": str(data)})
    assert (folder / "data").resolve() == data and not list(folder.glob("*kept*"))

    (folder / "own").symlink_to(data)
    ship({"data/prepare.py": "2", "own/prepare.py": "2"})
    assert contents(data) == {"prepare.py": "on the volume"}
    assert (folder / "data/prepare.py").read_text() == (folder / "own/prepare.py").read_text() == "2"


COUNTS = """
    count = pathlib.Path(__file__).resolve().with_name("count")
    count.write_text(str(int(count.read_text()) + 1) if count.exists() else "1")
"""


def test_it_outlasts_a_restart_a_resume_and_a_close(machine):
    machine.start(COUNTS + "    sys.exit(attempt == 1)", restarts=1)
    first = machine.ended()
    machine.start(COUNTS, runId="edited", resume=True)
    assert machine.ended().cwd == first.cwd
    machine.start(COUNTS, runId="afresh")
    fresh = machine.ended()
    verbs.close(*machine.about())

    assert [Path(each.cwd, "count").read_text() for each in (first, fresh)] == ["3", "1"]
    assert not Path(first.cwd).is_relative_to(first.output) and list(Path(first.output).iterdir()) == []


def test_what_an_earlier_release_left_in_its_snapshot_is_kept_and_resumed(machine):
    machine.start()
    execution = Path(machine.ended().logs).parent
    (execution / "record.copy").unlink()
    record = json.loads((execution / "record.json").read_text())
    (execution / "record.json").write_text(json.dumps({k: v for k, v in record.items() if k not in ("cwd", "root")}))
    shutil.rmtree(machine.root / "cwd")
    (execution / "code").mkdir()
    (execution / "code/count").write_text("41")
    assert machine.report().cwd == str(execution / "code")

    machine.start(COUNTS, runId="refused", resume=True, gpus=999)
    assert machine.ended().state == "failed"
    machine.start(COUNTS, runId="edited", resume=True)

    assert Path(machine.ended().cwd, "count").read_text() == "42"
    assert (execution / "code/count").read_text() == "41"


@pytest.mark.parametrize("is_shared", [True, False])
def test_every_node_has_the_code_whether_or_not_the_folder_is_really_shared(machines, group, tmp_path, is_shared):
    for rank, machine in reversed(list(enumerate(machines))):
        cwd = tmp_path / ("shared" if is_shared else str(rank))
        machine.start('open(f"by-{rank}", "w")', ranks=[rank], cwd=str(cwd), sharedOutput=True, checks="off", **group)

    assert [machine.ended().state for machine in machines] == ["succeeded"] * 2
    assert len(list(tmp_path.glob("shared/by-*"))) == 2 * is_shared


def test_the_output_folder_is_filled_in(machine):
    words = ["${TRAINUP_OUTPUT}/x", "$${TRAINUP_OUTPUT}"]
    source = 'note("seen", [*sys.argv[1:], os.environ["A"], os.path.realpath("logs")])'
    machine.start(source, args=words, env={"A": "at ${TRAINUP_OUTPUT}"}, links={"logs": "${TRAINUP_OUTPUT}/logs"})

    output = machine.ended().output
    assert machine.noted("seen") == [f"{output}/x", "${TRAINUP_OUTPUT}", f"at {output}", f"{output}/logs"]


def test_a_link_may_lead_to_a_file_that_the_job_is_yet_to_save(machine):
    machine.start('open("model.pt", "w").write("weights")', links={"model.pt": "${TRAINUP_OUTPUT}/best/model.pt"})

    assert Path(machine.ended().output, "best/model.pt").read_text() == "weights"


def test_a_run_restarts_though_its_python_has_been_moved(machine, tmp_path):
    venv.create(tmp_path / "project/.venv", symlinks=True)
    source = 'ready(); wait_for("go"); note("prefix", sys.prefix); sys.exit(attempt == 1)'
    machine.start(source, command=["python", "main.py"], python=str(tmp_path / "project/.venv/bin/python"), restarts=1)
    machine.noted("ready-1-0")
    (tmp_path / "project").rename(tmp_path / "moved")
    Path(machine.report().output, "go").touch()

    assert machine.ended().state == "succeeded" and machine.noted("prefix") == str(tmp_path / "moved/.venv")


def test_a_link_to_nothing_fails_the_run(machine):
    machine.start(links={"data/meta.pkl": "/no/such/file"})

    assert "the link data/meta.pkl leads to /no/such/file, which is not there" in machine.ended().cause


def test_a_script_runs_on_a_share_that_shows_nothing_as_executable(machine):
    verbs.start(machine.request(runId="a", command=["./run.sh", "3"]), archive({"run.sh": "#!/bin/sh -e\nexit $1"}))

    assert "exited with code 3" in machine.ended().cause


def test_a_run_goes_on_when_its_records_are_moved_and_a_copy_cannot_end_it(machines):
    machine, copy = machines
    machine.start("""
        signal.signal(signal.SIGTERM, lambda *_: (open("saved", "w"), sys.exit()))
        ready()
        time.sleep(600)
    """)
    machine.noted("ready-1-0")
    shutil.copytree(machine.root, copy.root)

    assert copy.report().state == "stopped" and copy.report().cwd == str(copy.root / "cwd/train/1")
    verbs.close(*copy.about())
    machine.root = machine.root.rename(machine.root.with_name("moved"))
    assert machine.report().state == "running"
    stopped = machine.stop()
    assert stopped.state == "stopped" and Path(stopped.cwd, "saved").exists()
    assert Path(stopped.output).is_relative_to(machine.root)


def test_code_in_the_image_is_copied_and_the_rest_linked(tmp_path, folder, monkeypatch):
    image = tmp_path / "app"
    for name, size in {"train.py": 1, "out/.gitkeep": 0, "weights/big.pt": 200, "weights/notes": 0}.items():
        (image / name).parent.mkdir(parents=True, exist_ok=True)
        (image / name).write_text("x" * size)
    (image / "empty").mkdir()
    (image / "twin.py").hardlink_to(image / "train.py")
    monkeypatch.setattr(pod, "_MOST_BYTES", 100)

    links = pod.pack_image_code(image, tmp_path / "code.tar", tmp_path)
    Workdir(str(folder), print).put_code(tmp_path / "code.tar", "first")

    assert links == {"weights/big.pt": str(image / "weights/big.pt")}
    assert contents(folder) == {"train.py": "x", "twin.py": "x", "out/.gitkeep": "", "weights/notes": ""}
    assert (folder / "empty").is_dir()
