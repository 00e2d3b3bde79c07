"""Two processes on loopback, with Gloo. What they do is in support/ranks.py."""

import json

import pytest
from support import ranks
from support.forked import Forked
from support.fresh_process import output_of

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]


def on_two_ranks(function, folder):
    variables = {"GLOO_SOCKET_IFNAME": "lo", "BRAID_CODEGEN": "interp", "BRAID_COMPILE": "background"}
    processes = [Forked(function, rank, folder / "store", **variables) for rank in range(2)]
    return [process.finish() for process in processes]


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    return on_two_ranks(ranks.run_checks, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("name", ranks.CHECKS)
def test_on_both_ranks(processes, name):
    failures = [json.loads(output_of(process)).get(name, "an earlier check failed") for process in processes]
    assert not any(failures), "\n".join(filter(None, failures))


def test_every_way_to_name_the_backend_serves_the_device(tmp_path):
    for process in on_two_ranks(ranks.name_the_backend_in_each_way, tmp_path):
        assert process.returncode == 0, process.stderr


def test_a_dead_peer_raises_and_spares_other_tensors(tmp_path):
    survivor, _ = on_two_ranks(ranks.outlive_the_peer, tmp_path)
    assert output_of(survivor) == "[0.0, 2.0, 4.0, 6.0]"
