import pytest

from trainup.node.provision.packages import source_lines


@pytest.mark.parametrize("form", ["{}", "deb [trusted=yes] {} ./"])
def test_a_login_is_escaped_for_both_of_apts_decodings(form):
    lines = source_lines([form.format("https://me:a%40b%2F@example.com/my%20debian")], {"VERSION_CODENAME": "trixie"})
    assert lines and all(" https://me:a%2540b%252F@example.com/my%20debian " in line for line in lines)
