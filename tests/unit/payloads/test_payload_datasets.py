import gzip
import hashlib
import http.server
import importlib.util
import threading
from types import SimpleNamespace

import job
import pytest
import torch
from classify import datasets, mnist
from job import PayloadError
from payload_ranks import idx, tiny_mnist, write_gzipped

FILES = tiny_mnist()
CHECKSUMS = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}


@pytest.fixture
def mirror(monkeypatch):
    """A loopback server of the tiny files, which count as the official ones."""
    served = SimpleNamespace(files={name: gzip.compress(content) for name, content in FILES.items()}, requests=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/mnist/").removesuffix(".gz")
            served.requests.append(name)
            self.send_response(200 if name in served.files else 404)
            self.end_headers()
            self.wfile.write(served.files.get(name, b""))

    monkeypatch.setattr(mnist, "SHA256", CHECKSUMS)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        served.url = f"http://127.0.0.1:{server.server_port}/mnist/"
        yield served
        server.shutdown()


def numbers(samples):
    return samples.images[:, 0, 0].tolist()


def test_the_digits_are_those_of_scikit_learn():
    from sklearn.datasets import load_digits

    theirs, ours = load_digits(), datasets.read_digits()
    assert ours.labels.tolist() == theirs.target.tolist()
    assert torch.equal((ours.images * (16 / 255)).round(), torch.tensor(theirs.images).float())


def test_without_scikit_learn_the_remedy_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(PayloadError, match="pip install scikit-learn"):
        datasets.read_digits()


def test_the_test_pair_alone_is_split_with_no_download(group, mirror, tmp_path, capsys):
    write_gzipped(tmp_path, {name: FILES[name] for name in mnist.TEST})

    data = datasets.load(group, "mnist", tmp_path, mirror.url)

    assert numbers(data.validation) == [48, 49, 58, 59]
    assert numbers(data.train) == [*range(40, 48), *range(50, 58)]
    assert "only the t10k files" in capsys.readouterr().out
    assert mirror.requests == []


@pytest.mark.parametrize(
    ("spell", "pack"),
    [
        (lambda name: name, bytes),
        (lambda name: f"{name}.gz", gzip.compress),
        (lambda name: f"{name}.gz", bytes),
        (lambda name: name.replace("-idx", ".idx"), bytes),
        (lambda name: f"MNIST/raw/{name}", bytes),
    ],
)
def test_the_users_files_need_no_checksum(group, mirror, tmp_path, monkeypatch, spell, pack):
    monkeypatch.setattr(mnist, "SHA256", dict.fromkeys(FILES, "another"))
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    for name, content in FILES.items():
        (tmp_path / spell(name)).write_bytes(pack(content))

    data = datasets.load(group, "mnist", tmp_path, mirror.url)

    assert (numbers(data.train), numbers(data.validation)) == (list(range(40)), list(range(40, 60)))
    assert mirror.requests == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (mnist.TEST[0], b"<html>Not found, sorry</html>", "is not an IDX file"),
        (mnist.TEST[0], b"", "is not an IDX file"),
        (mnist.TEST[0], FILES[mnist.TEST[0]][:-1], r"shape \(20, 4, 4\) but holds 319"),
        (mnist.TEST[0], gzip.compress(FILES[mnist.TEST[0]])[:-12], "damaged gzip"),
        (mnist.TEST[0], idx((20, 2, 2), [0] * 80), "differ in size"),
        (mnist.TEST[1], idx((19,), [0] * 19), "has 20 images, but .* has 19 labels"),
        (mnist.TEST[1], idx((20,), [26] * 20), "has the label 26"),
        (mnist.TEST[1], gzip.compress(bytes(2**20 + 1)), "limit of 1 MiB"),
    ],
    ids=["html", "empty", "cut short", "bad gzip", "other size", "other count", "letters", "too large"],
)
def test_a_bad_file_is_explained(group, mirror, tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(mnist, "MAX_FILE_BYTES", 2**20)
    write_gzipped(tmp_path, FILES)
    (tmp_path / f"{name}.gz").write_bytes(content)
    with pytest.raises(PayloadError, match=message):
        datasets.load(group, "mnist", tmp_path, mirror.url)


@pytest.mark.parametrize(
    ("content", "message"), [(gzip.compress(b"other"), "wrong checksum"), (None, "404")], ids=["changed", "absent"]
)
def test_a_failed_download_leaves_no_bad_file_and_is_continued(group, mirror, tmp_path, content, message):
    good = mirror.files.pop(mnist.TRAIN[1])
    if content:
        mirror.files[mnist.TRAIN[1]] = content
    with pytest.raises(PayloadError, match=f"{message}.*--mirror"):
        mnist.provide(group, tmp_path, mirror.url)
    assert [path.name for path in tmp_path.iterdir()] == [f"{mnist.TRAIN[0]}.gz"]

    mirror.files[mnist.TRAIN[1]] = good
    mirror.requests.clear()
    assert len(datasets.load(group, "mnist", tmp_path, mirror.url).train) == 40
    assert mirror.requests == [mnist.TRAIN[1], *mnist.TEST]


def test_official_files_are_not_mixed_with_the_users(group, mirror, tmp_path):
    write_gzipped(tmp_path, {mnist.TRAIN[0]: idx((40, 4, 4), [7] * 640)})
    with pytest.raises(PayloadError, match="Add your own train-labels"):
        mnist.provide(group, tmp_path, mirror.url)
    assert mirror.requests == []


def test_a_password_in_the_mirror_is_not_printed(mirror, capsys):
    with pytest.raises(PayloadError, match="user name or password") as raised:
        mnist.download(mirror.url.replace("//", "//me:planted@"), mnist.TEST[0])
    assert "planted" not in str(raised.value) + capsys.readouterr().out


def load_in_pairs(parent, url):
    mnist.SHA256 = CHECKSUMS
    with job.join_group("cpu") as group:
        job.say(f"{len(datasets.load(group, 'mnist', parent / f'node-{group.rank // 2}', url).train)} samples")


def test_each_folder_is_filled_once(start_ranks, mirror, tmp_path):
    logs = start_ranks(4, load_in_pairs, tmp_path, mirror.url, no_proxy="127.0.0.1").expect_exit(0)

    assert all("40 samples" in log for log in logs)
    assert [log.count("fetching") for log in logs] == [4, 0, 4, 0]
    assert mirror.requests == [*mnist.TRAIN, *mnist.TEST] * 2


def test_nodes_with_different_files_are_refused(start_ranks, mirror, tmp_path):
    write_gzipped(tmp_path / "node-0", FILES)
    write_gzipped(tmp_path / "node-1", {**FILES, mnist.TEST[1]: idx((20,), [3] * 20)})
    for log in start_ranks(3, load_in_pairs, tmp_path, mirror.url, no_proxy="127.0.0.1").expect_exit(1):
        assert "ranks [2] have other mnist data" in log
