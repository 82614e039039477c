import graphlib
import subprocess
import sys

import grimp
import pytest

import trainup


def test_every_export_is_there_and_nothing_else():
    assert [getattr(trainup, name).__name__ for name in trainup.__all__] == trainup.__all__
    with pytest.raises(AttributeError):
        _ = trainup.TrainJob


def test_importing_the_package_loads_no_pulumi():
    subprocess.run([sys.executable, "-c", "import sys, trainup; sys.exit('pulumi' in sys.modules)"], check=True)


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("components", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300
