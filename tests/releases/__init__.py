"""What earlier releases of trainup wrote, in one folder for each, named after its commit.

`python -m tests.lab.promises.store COMMIT` adds a release.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
STORED = sorted((file.stem, file.parent.name) for file in FOLDER.glob("*/*.jsonl"))
"""Each place that a release could run in, with that release."""
RELEASES = sorted({release for _, release in STORED})
