"""`make FILE` writes points of a line, and `fit FILE RATE` finds its slope by gradient descent."""

import json
import os
import sys
from pathlib import Path

verb, file = sys.argv[1], Path(sys.argv[2])
if verb == "make":
    file.write_text(json.dumps([(x / 10, 3 * x / 10) for x in range(10)]))
else:
    points, rate, slope = json.loads(file.read_text()), float(sys.argv[3]), 0.0
    for _ in range(50):
        slope -= rate * sum(2 * x * (slope * x - y) for x, y in points) / len(points)
    loss = sum((slope * x - y) ** 2 for x, y in points) / len(points)
    Path(os.environ["TRAINUP_OUTPUT"], "metrics.json").write_text(json.dumps({"slope": slope, "loss": loss}))
