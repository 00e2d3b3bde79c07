"""scripts/gpu_check gets what results it can, whatever a stage does."""

import runpy

import pytest
from support.device import REPOSITORY
from support.fresh_process import run_python


@pytest.fixture(scope="module")
def gpu_check():
    return runpy.run_path(str(REPOSITORY / "scripts" / "gpu_check.py"))


def test_a_stage_that_fails_or_hangs_stops_no_other(gpu_check, tmp_path, capsys):
    stage = gpu_check["Stage"]
    stages = {
        "fails": stage("", "echo broken >&2; exit 3", 2),
        "hangs": stage("", f"echo begun; (sleep 4; touch {tmp_path}/survivor) & sleep 600", 1),
        "passes": stage("", f"sleep 2; cat {tmp_path}/summary.txt; echo $BRAID_TARGET", 60, is_shown=True),
    }
    assert not gpu_check["run_stages"](stages, tmp_path, patience=1)
    failed, hung, passed = (tmp_path / "summary.txt").read_text().splitlines()
    assert failed.endswith("status 3") and hung.endswith("stopped at its limit") and passed.endswith("passed")
    assert [(tmp_path / f"{name}.log").read_text() for name in ("fails", "hangs")] == ["broken\n", "begun\n"]
    assert f"{failed}\n{hung}\ncuda\n" in capsys.readouterr().out
    assert not (tmp_path / "survivor").exists()


def test_the_default_stages_give_the_speed_first_and_fit_in_ten_minutes(gpu_check, tmp_path):
    stages = gpu_check["all_stages"](tmp_path, [])
    assert gpu_check["DEFAULT_STAGES"][:2] == ("build", "speed")
    assert sum(stages[name].seconds for name in gpu_check["DEFAULT_STAGES"]) < 10 * 60


def test_an_unknown_stage_is_refused_with_the_known_ones():
    process = run_python(REPOSITORY / "scripts" / "gpu_check.py", "--stages", "speed,sped")
    assert process.returncode == 2
    assert "no stage 'sped'; the stages are build, speed" in process.stderr
