import subprocess
import sys

import pytest

import trainup


def test_every_export_is_there_and_nothing_else():
    assert [getattr(trainup, name).__name__ for name in trainup.__all__] == trainup.__all__
    with pytest.raises(AttributeError):
        _ = trainup.TrainJob


def test_importing_the_package_loads_no_pulumi():
    subprocess.run([sys.executable, "-c", "import sys, trainup; sys.exit('pulumi' in sys.modules)"], check=True)
