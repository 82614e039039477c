"""python -m tests.lab SCENARIO -- COMMAND...: run a command beside that scenario's machines."""

import os
import signal
import subprocess
import sys

from tests.support import TimedOut

from . import LabError, builds, scenarios
from .cache import say

USAGE = f"usage: python -m tests.lab {{{','.join(scenarios.PACKAGES)}}} -- COMMAND..."


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    if len(arguments) < 3 or arguments[0] not in scenarios.PACKAGES or arguments[1] != "--":
        print(USAGE, file=sys.stderr)
        return 2
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        with scenarios.start(arguments[0]) as lab:
            if arguments[0] in ("containers", "swarm"):
                builds.add_engine(lab)
            # Ctrl-C now belongs to the command, which may want to tidy up while the lab stands.
            signal.signal(signal.SIGINT, lambda *_: None)
            command = lab.sandbox.command(arguments[2:], os.getcwd())
            status = subprocess.Popen(command, env=lab.environment()).wait()
    except (LabError, TimedOut) as error:
        say(error)
        return 125
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
