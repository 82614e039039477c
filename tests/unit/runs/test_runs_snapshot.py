import io
import itertools
import os
import shutil
import subprocess
import tarfile

import pytest

from trainup.runs import snapshot
from trainup.runs.code_files import CodeError, Walk
from trainup.volumes import sources


def test_it_holds_what_git_would(tmp_path, write):
    write(
        {
            ".gitignore": "\ufeff*.log\r\n/code/top.txt\r\ndata/\r\n[\r\n",
            "code/.gitignore": "!keep.log\nout/*\n!out/a\n",
        }
    )
    names = ["a.py", "x.log", "keep.log", "top.txt", "sub/top.txt", "sub/data/x", "out/a", "out/b", "数 据.py"]
    write({f"code/{name}": "" for name in names})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    listing = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
    by_git = subprocess.run(listing, cwd=tmp_path / "code", capture_output=True, text=True).stdout.split("\0")[:-1]
    assert list(snapshot.take(tmp_path / "code", tmp_path).files) == sorted(by_git)
    assert len(by_git) == 6


def test_state_environments_bytecode_and_outputs_are_never_code(tmp_path, write):
    never = ["Pulumi.prod.yaml", ".trainup/x", ".git/HEAD", "env/pyvenv.cfg", "p/__pycache__/a.pyc", ".a.py.swp", "o/x"]
    write(dict.fromkeys(["a.py", *never], ""))
    os.mkfifo(tmp_path / "pipe")
    assert list(snapshot.take(tmp_path, tmp_path, [tmp_path / "o"]).files) == ["a.py"]


def test_a_folder_that_is_named_is_shipped_although_ignored(tmp_path, write):
    write({".gitignore": "generated/\n", "generated/a.py": ""})
    assert list(snapshot.take(tmp_path / "generated", tmp_path).files) == ["a.py"]


def test_links_are_followed_but_not_in_circles(tmp_path, write):
    write({"code/a.py": "", "library/b.py": "shared"})
    for name, target in {"library": "../library", "itself": ".", "broken": "nowhere"}.items():
        (tmp_path / "code" / name).symlink_to(target)
    taken = snapshot.take(tmp_path / "code", tmp_path)
    assert list(taken.files) == ["a.py", "library/b.py"]
    assert tarfile.TarFile.open(fileobj=io.BytesIO(taken.archive)).extractfile("library/b.py").read() == b"shared"


def test_content_names_and_the_executable_bit_count_and_times_do_not(tmp_path, write):
    write({"a.py": "1"})
    first = snapshot.take(tmp_path, tmp_path)
    os.utime(tmp_path / "a.py", (0, 0))
    assert snapshot.take(tmp_path, tmp_path).archive == first.archive
    digests = {first.digest}
    for change in (
        lambda file: file.write_text("2"),
        lambda file: file.chmod(0o755),
        lambda file: file.rename(f"{file}x"),
    ):
        change(tmp_path / "a.py")
        digests.add(snapshot.take(tmp_path, tmp_path).digest)
    assert len(digests) == 4


def test_too_much_is_refused_unread_and_the_culprit_named(tmp_path, write):
    write({"a.py": "", "checkpoints/huge.pt": ""})
    os.truncate(tmp_path / "checkpoints/huge.pt", 1 << 40)
    with pytest.raises(CodeError, match="more than 256 MiB, most of it in checkpoints"):
        snapshot.take(tmp_path, tmp_path)


def test_too_many_files_are_refused(tmp_path, write, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILES", 3)
    write({"a.py": "", **{f"images/{number}.png": "" for number in range(4)}})
    with pytest.raises(CodeError, match="more than 3 files, most of them in images"):
        snapshot.take(tmp_path, tmp_path)


def test_the_largest_file_is_named(tmp_path, write):
    write({"a.py": "", "out/runs/7/huge.pt": ""})
    os.truncate(tmp_path / "out/runs/7/huge.pt", 300 << 20)
    with pytest.raises(CodeError, match=r"out/runs/7/huge\.pt, with 300\.0 MiB"):
        snapshot.take(tmp_path, tmp_path)


FILES = ["a.py", "notes.md", "x.pkl", "data/meta.pkl", "data/deep/y.bin", "sub/z.txt", "sub/m.pyc", ".trainup/s"]


@pytest.mark.parametrize(
    ("lines", "shipped"),
    [
        ("", "notes.md"),
        ("\ufeff*.md\r\n", ""),
        ("!data/meta.pkl", "notes.md data/meta.pkl"),
        ("!*.pkl", "notes.md x.pkl data/meta.pkl"),
        ("!data/\ndata/deep", "notes.md data/meta.pkl"),
        ("!**/deep/*.bin", "notes.md data/deep/y.bin"),
        ("!sub/", "notes.md sub/z.txt"),
        ("!m.pyc\n!.trainup", "notes.md sub/m.pyc"),
        ("*\n!a.py", ""),
    ],
)
def test_trainupignore_ships_or_leaves_out_anything_but_the_state(tmp_path, write, lines, shipped):
    write({".gitignore": "data/\n*.pkl\n", "sub/.gitignore": "*.txt", ".trainupignore": lines})
    write(dict.fromkeys(FILES, ""))
    taken = snapshot.take(tmp_path, tmp_path).files
    assert {name for name in taken if "ignore" not in name} == {"a.py", *shipped.split()}


def test_it_says_what_was_left_out(tmp_path, write):
    write({".gitignore": "*.bin\nlib/\n", ".trainupignore": "notes", "lib/a.py": "", "notes": "", "a.pyc": ""})
    write({f"shards/{number}.bin": "" for number in range(20)})
    (tmp_path / "broken").symlink_to("nowhere")
    assert snapshot.take(tmp_path, tmp_path).left_out == {
        "broken": "it is a link that leads nowhere",
        "notes": ".trainupignore lists it",
        "lib/": ".gitignore lists it",
        "shards/*.bin": ".gitignore lists it",
    }


def test_folders_that_all_link_to_each_other_are_seen_through_one_link(tmp_path, write):
    names = [f"f{number}" for number in range(14)]
    write({f"{name}/a.py": "" for name in names})
    for name, other in itertools.permutations(names, 2):
        (tmp_path / name / other).symlink_to(f"../{other}")
    assert len(snapshot.take(tmp_path, tmp_path).files) == len(list(sources.named(".", tmp_path))) == 14 * 14


def test_a_file_that_vanishes_meanwhile_is_no_part_of_it(tmp_path, write, monkeypatch):
    write({"a.py": "", "b.tmp": "", "c/d": "", "e.tmp": ""})
    files = Walk.files

    def while_a_build_cleans_up(*arguments):
        for file in files(*arguments):
            if file.name == "b.tmp":
                shutil.rmtree(tmp_path / "c")
                for each in tmp_path.glob("*.tmp"):
                    each.unlink()
            yield file

    monkeypatch.setattr(Walk, "files", while_a_build_cleans_up)
    assert list(snapshot.take(tmp_path, tmp_path).files) == ["a.py"]
