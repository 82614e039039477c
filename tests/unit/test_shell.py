from trainup.cli.shell import hosts_by_name


def test_a_node_is_named_by_its_rank_or_its_host():
    assert hosts_by_name(["a", "b"]) == {"0": "a", "1": "b", "a": "a", "b": "b", "node-0": "a", "node-1": "b"}


def test_a_host_named_like_another_ranks_node_is_that_host():
    assert hosts_by_name(["node-1", "node-2"])["node-1"] == "node-1"
