import io
import os
import subprocess
import tarfile

import pytest

from trainup.runs import snapshot
from trainup.runs.code_files import CodeError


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
