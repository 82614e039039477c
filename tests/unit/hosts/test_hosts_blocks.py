import pytest

from trainup.node.provision import fstab, ledger, packages
from trainup.node.system import HostError


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "FILE", tmp_path / "state/ledger.json")
    return tmp_path / "etc/fstab"


def existing(file, content):
    file.parent.mkdir()
    file.write_bytes(content)
    return str(file)


@pytest.mark.parametrize(
    "content",
    [b"", b"mine\n", b"no final newline", b"dos\r\nlines\r\n", b"\xe9 is not UTF-8\n\n\n"],
)
def test_the_file_comes_back_byte_for_byte(file, content):
    path = existing(file, content)
    file.chmod(0o640)
    assert ledger.put_block(path, "one", "first")
    assert ledger.put_block(path, "one too", "second")
    assert not ledger.put_block(path, "one", "first")
    assert file.read_bytes().startswith(content)
    ledger.remove_block(path, "one")
    assert ledger.has_block(path, "one too", "second")
    ledger.remove_block(path, "one too")
    assert file.read_bytes() == content
    assert file.stat().st_mode & 0o777 == 0o640
    assert not ledger.FILE.parent.exists()


def test_a_file_that_we_made_goes_with_its_folder(file):
    ledger.put_block(str(file), "one", "first")
    ledger.remove_block(str(file), "one")
    assert not file.parent.exists()


def test_later_edits_of_the_users_stay(file):
    path = existing(file, b"old\n")
    ledger.put_block(path, "one", "first")
    file.write_text(file.read_text().replace("old", "edited") + "added\n")
    ledger.remove_block(path, "one")
    assert file.read_text() == "edited\nadded\n"


def test_a_link_stays_a_link(file, tmp_path):
    existing(file, b"mine\n")
    (link := tmp_path / "link").symlink_to(file)
    ledger.put_block(str(link), "one", "first")
    assert link.is_symlink()
    assert "first" in file.read_text()


def test_a_block_with_no_end_is_not_guessed_at(file):
    path = existing(file, b"# BEGIN trainup one\nfirst\nmine\n")
    with pytest.raises(HostError, match="lost one of the two comments"):
        ledger.remove_block(path, "one")
    assert b"mine" in file.read_bytes()


def test_a_newer_ledger_is_refused(file):
    ledger.FILE.parent.mkdir()
    ledger.FILE.write_text('{"format": 2}')
    with pytest.raises(HostError, match="newer trainup"):
        ledger.put_block(str(file), "one", "first")


def test_fstab_fields_keep_their_spaces():
    line = fstab.line("//nas/my share", "/数据 here", "cifs", ["a", "b"])
    assert line == r"//nas/my\040share /数据\040here cifs a,b 0 0"


def test_a_mirror_stands_for_the_hosts_own_release():
    mirror, own = "http://mirror.example.com/x", "deb [trusted=yes] http://example.com ./"
    assert packages.source_lines([mirror, own], {"VERSION_CODENAME": "bookworm"}) == [
        f"deb {mirror} bookworm main",
        f"deb {mirror} bookworm-updates main",
        own,
    ]
    mint = {"VERSION_CODENAME": "wilma", "UBUNTU_CODENAME": "noble"}
    assert f"deb {mirror} noble-security main universe" in packages.source_lines([mirror], mint)
