"""How long `up` or `status` takes to name a fault."""

import os
import time

from tests.support import until


def plain(text):
    return " ".join(text.split())


def report(fault, seconds):
    print(f"\nnamed after {seconds:.1f} s, at a load of {os.getloadavg()[0]:.0f}: {fault}")


def heard(process, words):
    """All that the process says, and the time at which it had said those words."""
    said, when = "", None
    for line in process.stdout:
        said += line
        when = when or (words in plain(said) and time.time())
    process.communicate()
    assert when, said
    return plain(said), when


def asked(status, words):
    """The first answer of `status` that has those words, and its time."""
    answers = []

    def has_them():
        answers.append(plain(status()))
        return words in answers[-1]

    try:
        until(has_them, 120, what=words, interval=0.5)
    finally:
        print(answers[-1])
    return answers[-1], time.time()
