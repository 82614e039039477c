import filecmp
import gzip
import io
import itertools
import os
import random
import shutil
import subprocess
import tarfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from hashlib import sha256

import pytest

from trainup.node.launch.workdir import Workdir
from trainup.program import reruns
from trainup.runs import code_files, snapshot
from trainup.runs.code_files import CodeError, Walk
from trainup.spec.problems import Refusal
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
    assert list(snapshot.take(tmp_path / "code", tmp_path).listing) == sorted(by_git)
    assert len(by_git) == 6


def test_state_environments_bytecode_and_outputs_are_never_code(tmp_path, write):
    never = ["Pulumi.prod.yaml", ".trainup/x", ".git/HEAD", "env/pyvenv.cfg", "p/__pycache__/a.pyc", ".a.py.swp", "o/x"]
    write(dict.fromkeys(["a.py", *never], ""))
    os.mkfifo(tmp_path / "pipe")
    assert list(snapshot.take(tmp_path, tmp_path, [tmp_path / "o"]).listing) == ["a.py"]


def test_a_folder_that_is_named_is_shipped_although_ignored(tmp_path, write):
    write({".gitignore": "generated/\n", "generated/a.py": ""})
    assert list(snapshot.take(tmp_path / "generated", tmp_path).listing) == ["a.py"]


def test_links_are_followed_but_not_in_circles(tmp_path, write):
    write({"code/a.py": "", "library/b.py": "shared"})
    for name, target in {"library": "../library", "itself": ".", "broken": "nowhere"}.items():
        (tmp_path / "code" / name).symlink_to(target)
    taken = snapshot.take(tmp_path / "code", tmp_path)
    assert list(taken.listing) == ["a.py", "library/b.py"]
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
    taken = snapshot.take(tmp_path, tmp_path).listing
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
    assert len(snapshot.take(tmp_path, tmp_path).listing) == len(list(sources.named(".", tmp_path))) == 14 * 14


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
    assert list(snapshot.take(tmp_path, tmp_path).listing) == ["a.py"]


def test_the_archive_has_the_bytes_that_tarfile_and_gzip_would_write(tmp_path, write):
    """An upgrade must not change what a target has been sent."""
    write(dict.fromkeys(["a" * 100, "b" * 101, "deep/" * 40 + "c", "数据.py", "\udcff", "two\nlines"], "some text"))
    (tmp_path / "empty").touch(0o755)
    (tmp_path / "large").write_bytes(random.Random(0).randbytes(1 << 20).hex().encode() + b"!")
    taken, expected = snapshot.take(tmp_path, tmp_path), io.BytesIO()
    with gzip.GzipFile(fileobj=expected, mode="wb", compresslevel=3, mtime=0) as stream:
        with tarfile.open(fileobj=stream, mode="w|") as archive:
            for name in taken.listing:
                member = tarfile.TarInfo(name)
                member.size, member.mode = (tmp_path / name).stat().st_size, 0o755 if name == "empty" else 0o644
                archive.addfile(member, io.BytesIO((tmp_path / name).read_bytes()))
    assert taken.archive == expected.getvalue() and len(taken.listing) == 8
    pieces, size, digest = taken.shipment()
    assert (b"".join(pieces), size, digest) == (taken.archive, expected.tell(), sha256(taken.archive).hexdigest())
    assert snapshot.unpacked(taken.archive).listing == taken.listing
    assert snapshot.unpacked(taken.archive[:-8] + bytes(8)) is snapshot.unpacked(b"") is None


def test_the_code_is_compressed_once_for_all_hosts(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text("pass")
    taken, packings = snapshot.take(tmp_path, tmp_path), []
    monkeypatch.setattr(snapshot.Snapshot._compressed, "lock", nullcontext(), raising=False)  # as from Python 3.12 on
    monkeypatch.setattr(taken, "packed", lambda: (packings.append(time.sleep(0.05)), [b"packed"])[1])
    with ThreadPoolExecutor(8) as threads:
        assert {size for _, size, _ in threads.map(lambda _: taken.shipment(), range(8))} == {6}
    assert len(packings) == 1


def test_only_the_latest_listings_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(reruns, "MOST_LISTINGS", 2)
    files = []
    for number in range(4):
        (code := snapshot.Snapshot()).add("train.py", False, [b"%d" % number])
        reruns._remember(code)
        files.append(reruns._cached(code.digest))
        os.utime(files[-1], (number, number))
    assert set(files[0].parent.iterdir()) == set(files[2:])


def test_the_quick_look_at_the_rules_changes_no_answer(tmp_path, write, monkeypatch):
    steps = ["a", "b.x", "ab", " a", "[a]"]
    write({"/".join(["b.x", *path, f"{last}c"]): "" for path in itertools.product(steps, steps) for last in steps})
    globs = ["a", "*.x", "a*", "?b", "[ab]", "[!a]*", "\\[a]", "*", "**", " a", "ac ", "*c", "[a-b].xc", "a?"]
    chance, answers = random.Random(0), set()

    def line():
        middle = "/".join(chance.choices(globs, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "", "/", "!"]) + middle + chance.choice(["", "", "/"])

    for _ in range(100):
        write({name: f"{line()}\n{line()}" for name in (".gitignore", "b.x/ab/.gitignore")})
        write({"b.x/.trainupignore": line() * chance.randrange(2)})
        quick = snapshot.take(tmp_path / "b.x", tmp_path)
        with monkeypatch.context() as patch:
            patch.setattr(code_files, "_last_step", lambda _: ".*")
            thorough = snapshot.take(tmp_path / "b.x", tmp_path)
        assert (quick.listing, quick.left_out) == (thorough.listing, thorough.left_out)
        answers.add(tuple(quick.listing))
    assert len(answers) > 40


@pytest.fixture
def large(tmp_path, write, monkeypatch):
    """Takes a snapshot as of a large folder whose files are old, and says which it has read."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(snapshot, "SMALL", 1)
    monkeypatch.setattr(snapshot, "SETTLES_WITHIN", -(10**12))
    write({"code/a.py": "1", "code/b.py": "2"})

    def take():
        read = []
        with monkeypatch.context() as patch:
            patch.setattr(snapshot, "pieces_of", lambda path: read.append(path[-4:]) or code_files.pieces_of(path))
            return snapshot.take(tmp_path / "code", tmp_path), read

    return take


def edit_unseen(file, text):
    """Only its ctime tells."""
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text(text)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_only_what_has_changed_is_read_again(large, tmp_path):
    first, _ = large()
    second, read = large()
    assert read == [] and (second.digest, second.archive) == (first.digest, first.archive)
    edit_unseen(tmp_path / "code/b.py", "3")
    third, read = large()
    assert read == ["b.py"] and snapshot.unpacked(b"".join(third.packed(travels=False))).read("b.py") == b"3"


def test_a_file_whose_time_is_too_recent_to_trust_is_read_again(large, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "SETTLES_WITHIN", 10**12)
    os.utime(tmp_path / "code/a.py", (0, 0))
    large()
    monkeypatch.setattr(snapshot, "SETTLES_WITHIN", -(10**12))
    assert large()[1] == ["a.py", "b.py"]


@pytest.mark.parametrize("change", [lambda file: file.write_text("9"), os.unlink])
def test_an_edit_during_an_up_never_runs_under_the_earlier_digest(large, tmp_path, change):
    copied, frozen, known = (large()[0] for _ in range(3))
    frozen.freeze()
    change(tmp_path / "code/b.py")
    assert [snapshot.unpacked(each.archive).read("b.py") for each in (copied, frozen)] == [b"2", b"2"]
    for use in (known.freeze, lambda: known.archive, lambda: known.read("b.py")):
        with pytest.raises(Refusal, match=r"b\.py was changed while"):
            use()
    assert "a.py" in large()[1]


def test_memory_does_not_grow_with_the_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("code", "cwd"):
        (tmp_path / name).mkdir()
    with (tmp_path / "code/weights").open("wb") as file:
        file.truncate(64 << 20)
    tracemalloc.start()
    try:
        with (tmp_path / "code.tar.gz").open("wb") as archive:
            archive.writelines(snapshot.take(tmp_path / "code", tmp_path).packed(travels=False))
        Workdir(str(tmp_path / "cwd"), print).put_code(tmp_path / "code.tar.gz", "")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert filecmp.cmp(tmp_path / "code/weights", tmp_path / "cwd/weights", shallow=False)
