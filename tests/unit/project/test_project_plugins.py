from pathlib import Path

import pytest

from trainup.program import engine
from trainup.project.plugins import Plugin
from trainup.spec.problems import Refusal


def test_a_plugin_whose_installation_was_interrupted_is_fetched_again(tmp_path, monkeypatch):
    (tmp_path / "pulumi").write_text("#!/bin/sh\nexit 9\n")
    (tmp_path / "pulumi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path))
    (folder := Plugin.named("command").folder).mkdir(parents=True)
    engine.require_plugin("command")

    Path(f"{folder}.partial").touch()

    with pytest.raises(Refusal, match=r"could not be downloaded: it ended with status 9.\n  Fetch it elsewhere"):
        engine.require_plugin("command")
