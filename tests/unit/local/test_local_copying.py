import os

import pytest

from trainup.targets.local.copying import CopyError, VolumeFolder


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "data/sub").mkdir(parents=True)
    (tmp_path / "data/sub/a").write_text("a")
    (tmp_path / "one.txt").write_text("1")
    usual = {"set": "data", "renamed": "one.txt", ".": "one.txt"}
    return lambda files=usual: VolumeFolder(tmp_path / "root", "v", {to: tmp_path / name for to, name in files.items()})


def test_files_are_copied_once_and_again_only_when_they_differ(volume, tmp_path):
    assert [copy.name for copy in volume().pending()] == ["one.txt", "renamed", "set/sub/a"]
    assert not (tmp_path / "root").exists()
    volume().fill()
    os.utime(tmp_path / "one.txt", (0, 0))
    assert volume().pending() == []

    (tmp_path / "data/sub/a").write_text("edited")
    assert [(copy.name, copy.replaces) for copy in volume().pending()] == [("set/sub/a", True)]
    volume().fill()
    assert (volume().path / "set/sub/a").read_text() == "edited"


def test_a_copy_that_a_job_has_written_to_is_never_replaced(volume, tmp_path):
    volume().fill()
    (volume().path / "renamed").write_text("fine-tuned")
    folder = volume()
    assert (folder.pending(), folder.changed_in_place) == ([], ["renamed"])
    (tmp_path / "one.txt").write_text("a new start")
    with pytest.raises(CopyError, match="has changed on the volume, and so has"):
        volume().fill()
    assert (volume().path / "renamed").read_text() == "fine-tuned"


def test_a_file_that_we_did_not_copy_is_never_replaced(volume):
    volume({}).fill()
    (volume().path / "renamed").write_text("a job's result")
    with pytest.raises(CopyError, match="trainup did not copy it"):
        volume().fill()
    assert (volume().path / "renamed").read_text() == "a job's result"


def test_two_sources_for_one_place_are_refused(volume):
    with pytest.raises(CopyError, match="would both be set/sub/a"):
        volume({"set": "data", "set/sub/a": "one.txt"}).pending()


def test_a_volume_is_not_copied_into_itself(volume):
    volume({"all": "."}).fill()
    assert volume({"all": "."}).pending() == []
