import random

import pytest

from trainup.node.provision import daemon_json
from trainup.node.system import HostError

OURS = {
    "insecure-registries": ["registry.example.com:5000"],
    "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}},
    "bip": "10.200.0.1/24",
}
WANTED = daemon_json.leaves(OURS)


def test_settings_are_added_beside_the_users_own():
    users = {"insecure-registries": ["old.example.com"], "runtimes": {"kata": {"path": "kata"}}}
    merged, added = daemon_json.merge(users, [], WANTED)
    assert merged == {
        "insecure-registries": ["old.example.com", "registry.example.com:5000"],
        "runtimes": {"kata": {"path": "kata"}, "nvidia": {"path": "nvidia-container-runtime"}},
        "bip": "10.200.0.1/24",
    }
    assert added == WANTED


def test_what_the_user_had_already_stays_theirs():
    merged, added = daemon_json.merge(OURS, [], WANTED)
    assert (merged, added) == (OURS, [])
    assert daemon_json.merge(merged, added, []) == (OURS, [])


@pytest.mark.parametrize("users", [{"bip": "10.9.0.1/24"}, {"runtimes": "none"}, {"insecure-registries": "one"}])
def test_a_different_value_of_the_users_is_refused(users):
    with pytest.raises(HostError, match=next(iter(users))):
        daemon_json.merge(users, [], WANTED)


def test_our_own_value_is_repaired():
    merged, added = daemon_json.merge({}, [], WANTED)
    assert daemon_json.merge({**merged, "bip": "10.9.0.1/24"}, added, WANTED) == (merged, added)


def test_our_own_value_can_change():
    merged, added = daemon_json.merge({}, [], [[["bip"], "10.1.0.1/24"]])
    assert daemon_json.merge(merged, added, [[["bip"], "10.2.0.1/24"]])[0] == {"bip": "10.2.0.1/24"}


def test_taking_ours_out_leaves_any_settings_of_the_users():
    pool = [
        ("insecure-registries", ["a.example.com", "registry.example.com:5000"]),
        ("insecure-registries", ["b.example.com"]),
        ("runtimes", {"nvidia": {"path": "nvidia-container-runtime", "runtimeArgs": ["-v"]}}),
        ("runtimes", {"kata": {"path": "kata"}}),
        ("bip", "10.200.0.1/24"),
        ("log-opts", {"max-size": "1m"}),
        ("debug", False),
    ]
    chance = random.Random(4)
    for _ in range(200):
        users = dict(chance.sample(pool, chance.randrange(len(pool))))
        merged, added = daemon_json.merge(users, [], WANTED)
        assert all(leaf in daemon_json.leaves(merged) for leaf in WANTED)
        assert daemon_json.merge(merged, added, WANTED) == (merged, added)
        assert daemon_json.merge(merged, added, []) == (users, [])


@pytest.mark.parametrize("text", [None, "", " \n", "\ufeff{}"])
def test_an_empty_file_holds_no_settings(text):
    assert daemon_json.parse(text) == {}


@pytest.mark.parametrize("text", ['{"debug": true,}', "[]"])
def test_a_broken_file_is_refused(text):
    with pytest.raises(HostError, match=r"daemon\.json"):
        daemon_json.parse(text)
