import sys
from pathlib import Path

from notes import noted

VERSION = 1

with noted(step="evaluate", version=VERSION) as note:
    note["models"] = [Path(sys.argv[1]).read_text(), Path("best/model").read_text()]
