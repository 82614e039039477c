from trainup.cli.shell import ranks_by_name


def test_a_node_is_named_by_its_rank_or_its_host():
    assert ranks_by_name(2, ["a", "b"]) == {"0": 0, "1": 1, "a": 0, "b": 1, "node-0": 0, "node-1": 1}


def test_a_host_named_like_another_ranks_node_is_that_host():
    assert ranks_by_name(2, ["node-1", "node-2"])["node-1"] == 0
