"""An `up` that is killed at any moment converges on the next one, with exactly one run and no leak.

The first `up` after a `destroy` sets the platform up. The later ones replace runs that have ended.
"""

import json
import os
import random
import subprocess
import time
from collections import Counter

import pytest

from tests.support import UP, until

from ..cache import say
from . import places

pytestmark = pytest.mark.extended

SEED = os.environ.get("TRAINUP_KILL_SEED", "1")
CYCLES, LATER_UPS = 4, 4


def fractions(count, chance):
    """One in each of that many equal parts of an `up`, so that no long stretch of it goes unhit."""
    return chance.sample([(part + chance.random()) / count for part in range(count)], count)


class Rounds:
    def __init__(self, place):
        self.place, self.project = place, place.project
        self.before = place.inventory()
        self.lengths = {}
        """Of the latest undisturbed `up` of each sort, in seconds."""
        self.expected_starts = {}
        self.number = self.kills = 0
        self.is_up, self.pending = False, Counter()

    def play(self, fraction=None) -> bool:
        """Return whether the `up` was still going at that fraction of its length."""
        sort = "later" if self.is_up else "first"
        self._next_jobs()
        began, process = time.monotonic(), self.project.start("pulumi", "--non-interactive", *UP)
        moment = None if fraction is None else fraction * self.lengths[sort]
        try:
            said = process.communicate(timeout=moment or 900)[0]
        except subprocess.TimeoutExpired:
            assert moment, "an undisturbed `up` hangs"
            self.project.kill_up(process)
            is_killed = process.returncode < 0
            say(f"killed a {sort} up at {moment:.1f} of {self.lengths[sort]:.1f} s: {self._situation()}")
            began = time.monotonic()
            self.project.up()
            say(f"the next up took {time.monotonic() - began:.1f} s")
            # Or on a machine that has become slower, no later moment would reach the end of an `up`.
            self.lengths[sort] = max(self.lengths[sort], time.monotonic() - began)
        else:
            assert process.returncode == 0, said
            is_killed, self.lengths[sort] = False, time.monotonic() - began
            say(f"an undisturbed {sort} up took {self.lengths[sort]:.1f} s")
        self.is_up = True
        self.kills += is_killed
        self._assert_exactly_one_run()
        return is_killed

    def kill_halfway_through_a_replacement(self):
        """A moment too short to be left to chance: the old is deleted, and the new not yet made."""
        self._next_jobs()
        process = self.project.start("pulumi", "--non-interactive", *UP)
        state = self.project.state_file()
        until(
            lambda: process.poll() is not None or "pendingReplacement" in state.read_text(),
            900,
            what="a replacement",
            interval=0.01,
        )
        self.project.kill_up(process)
        say(f"killed with {state.read_text().count('pendingReplacement')} replacements half done")
        self.project.up()
        self._assert_exactly_one_run()

    def _next_jobs(self):
        if self.is_up:
            (self.place.output_of(self.long) / "finish").touch()
            self.project.trainup("wait", "long")
        self.number += 1
        self.short, self.long = f"short{self.number}", f"long{self.number}"
        short = self.place.witness(self.short, 2, wait="finished")
        self.project.set_jobs({"short": short, "long": self.place.witness(self.long, places.FOR_EVER)})
        self.expected_starts |= {f"{name}.{node}": 1 for name in (self.short, self.long) for node in (0, 1)}

    def _situation(self):
        state = json.loads(self.project.state_file().read_text())["checkpoint"].get("latest") or {}
        operations = state.get("pending_operations", [])
        named = Counter(f"{each['type']} {each['resource']['urn'].split('::')[-1]}" for each in operations)
        # Those of earlier kills stay in the state.
        pending, self.pending = list(named - self.pending), named
        begun = sorted(name for name in self.place.starts() if name.split(".")[0] in (self.short, self.long))
        return f"{len(state.get('resources', []))} resources, pending {pending[:4]}, begun {begun}"

    def _assert_exactly_one_run(self):
        runs = self.project.runs()
        assert {job: run["state"] for job, run in runs.items()} == {"short": "succeeded", "long": "running"}
        assert runs["short"]["metrics"] == {"name": self.short}
        for name in (self.short, self.long):
            self.place.wait_for_start(name)
        assert self.place.starts() == self.expected_starts
        assert list(self.place.processes().values()) == [self.long] * 2

    def destroy(self):
        self.project.destroy()
        self.is_up = False
        until(lambda: not self.place.processes(), 60, what="the run to end")
        self.place.assert_inventory(self.before)
        assert (self.place.starts(), self.project.resources()) == (self.expected_starts, [])


@pytest.mark.parametrize("kind", places.PLACES)
def test_an_up_killed_at_twenty_moments_converges_with_one_run_and_no_leak(kind, tmp_path):
    chance = random.Random(f"{SEED} {kind}")
    firsts, laters = fractions(CYCLES, chance), fractions(CYCLES * LATER_UPS, chance)
    with places.start(kind, tmp_path) as place:
        place.add_files()
        rounds = Rounds(place)
        rounds.play()
        rounds.play()
        rounds.kill_halfway_through_a_replacement()
        for first in firsts:
            # An `up` that ends before its moment gives a new length, and the moment is tried again.
            for _ in range(4):
                rounds.destroy()
                if rounds.play(first):
                    break
            for later in (laters.pop() for _ in range(LATER_UPS)):
                any(rounds.play(later) for _ in range(4))
        place.project.assert_settled()
        rounds.destroy()
    say(f"{kind}: {rounds.kills} of {CYCLES * (1 + LATER_UPS)} moments interrupted an up, with the seed {SEED}")
    assert rounds.kills >= CYCLES * LATER_UPS


def test_the_pod_of_an_upload_that_was_killed_goes_with_the_next_up(tmp_path):
    def helpers():
        return place.lab.node.get("pods", "--all-namespaces", "--selector=trainup/part=helper")["items"]

    with places.start("operator", tmp_path) as place:
        place.add_files()
        place.project.kill_up_when(lambda: time.sleep(0.5) or helpers())
        assert helpers()
        place.project.up()
        until(lambda: not helpers(), 60, what="the pod to go", interval=1)
        assert (place.outputs / "set/one").exists()
