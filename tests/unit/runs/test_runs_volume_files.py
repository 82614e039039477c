import os

import pytest

from trainup.volumes.sources import named


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/sub").mkdir(parents=True)
    for name in ("data/b", "data/sub/a", "elsewhere"):
        (tmp_path / name).write_text(name)
    return tmp_path / "data"


def names(*arguments, **options):
    return [name for name, _ in named(*arguments, **options)]


def test_files_and_folders_get_their_places(data):
    assert names("set", data) == ["set/b", "set/sub/a"]
    assert names(".", data) == ["b", "sub/a"]
    assert (names("renamed", data / "b"), names(".", data / "b")) == (["renamed"], ["b"])


def test_links_are_followed_but_not_in_circles(data):
    (data / "link").symlink_to("../elsewhere")
    (data / "sub/up").symlink_to("..")
    os.mkfifo(data / "pipe")
    assert names(".", data) == ["b", "link", "sub/a"]


def test_a_broken_link_is_an_error_unless_allowed(data):
    (data / "broken").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError, match="broken"):
        names(".", data)
    assert names(".", data, broken_links=True) == ["b", "sub/a"]
    with pytest.raises(FileNotFoundError):
        names(".", data / "broken", broken_links=True)
