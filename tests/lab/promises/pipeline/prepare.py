import os
import sys
import time
from pathlib import Path

from notes import noted

TOKENS = "first"

with noted(step="prepare"):
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.2)
    Path("data").mkdir()
    Path("data/tokens").write_text(TOKENS)
