"""Scripts that were written for CUDA run unedited, on request only. They are in support/cuda_scripts/."""

import json

import pytest
import torch
from support import null_cuda
from support.device import REPOSITORY, TARGET
from support.fresh_process import output_of, run_python

pytestmark = pytest.mark.braid_only
SCRIPTS = REPOSITORY / "tests" / "support" / "cuda_scripts"
RUN = ("-m", "torch_braid", "run")


def test_the_usual_calls_reach_braid():
    process = run_python(*RUN, SCRIPTS / "habits.py", "-h", "--rate", "3", BRAID_COMPILE="off")
    assert process.returncode == 3, process.stderr
    outcome = json.loads(process.stdout)
    assert not outcome["failures"], "\n".join(outcome["failures"].values())
    assert outcome["arguments"] == ["-h", "--rate", "3"] and outcome["checks"] > 0


def test_two_ranks_under_torchrun():
    pytest.importorskip("accelerate")
    pytest.importorskip("lightning")
    if TARGET == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1")
    process = run_python(*torchrun, *RUN, SCRIPTS / "two_ranks.py", GLOO_SOCKET_IFNAME="lo", BRAID_COMPILE="off")
    rows = sorted(line.split() for line in output_of(process).splitlines())
    assert [row[:2] for row in rows] == [[way, "braid"] for way in sorted(["accelerate", "by_hand", "fabric"] * 2)]
    assert null_cuda.IS_LOADED or {row[2] for row in rows} == {"1.5"}


def test_importing_braid_redirects_nothing():
    assert not torch.ones(1, device="braid").is_cuda
    if TARGET == "cuda":
        assert torch.ones(1).cuda().device.type == "cuda"


def test_a_scripts_classes_can_be_pickled_at_exit(tmp_path):
    source = "import atexit, pickle\nclass Net: pass\natexit.register(lambda: print(len(pickle.dumps(Net())) > 0))"
    (tmp_path / "train.py").write_text(source)
    assert output_of(run_python(*RUN, tmp_path / "train.py")) == "True"
