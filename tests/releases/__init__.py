"""What earlier releases of trainup wrote, in one folder for each, named after its commit.

`python -m tests.lab.promises.store COMMIT` adds a release.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
RELEASES = sorted(file.parent.name for file in FOLDER.glob("*/local.jsonl"))
