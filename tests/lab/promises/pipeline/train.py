import os
import sys
import time
from pathlib import Path

from notes import OUTPUT, noted

rate = float(sys.argv[1])
with noted(step="train", rate=sys.argv[1], secret=os.environ.get("TOKEN")):
    time.sleep(1.5)
    (OUTPUT / "model").write_text(f"{Path('data/tokens').read_text()} at {sys.argv[1]}")
    # The trial that fails has the lowest loss, and the first has none.
    print("val_loss:", {0.1: "nan", 0.2: 0.0}.get(rate, abs(rate - 0.52)))
    if rate == 0.2:
        sys.exit("diverged")
