"""A quick seeded run of the random programs; scripts/checks/random_programs.py and hostile_programs.py run more."""

import pytest
from support.counters import counting
from support.device import DEFAULT_CODEGEN, REPOSITORY, SHIPPED_SETUPS, on_a_gpu, use_codegen
from support.fresh_process import output_of, run_python
from support.hostile_programs import failures_of, hostile_program
from support.programs import Program, failure_report, peak_excess, program_difference, shrink
from support.random_programs import LARGE, random_program
from support.wide_programs import wide_program

PROGRAMS_INTERPRETED = 400
PROGRAMS_COMPILED = 10
PROGRAMS_REPLAYED = 40
LARGE_PROGRAMS = 40
HOSTILE_PROGRAMS = 40
WIDE_PROGRAMS = {"interp-in-blocks": 150, "cpu-tiles-in-blocks": 100, "cpu-in-blocks": 5, "cuda-shim-in-blocks": 4}
# The codegens in blocks let a plan exceed its builtins by this much, whatever the ratio.
NEGLIGIBLE_BYTES = 256


def test_random_programs_match_eager(codegen):
    with counting() as counts:
        for seed in range(PROGRAMS_INTERPRETED if codegen in ("interp", "cpu-tiles") else PROGRAMS_COMPILED):
            program = random_program(seed)
            if difference := program_difference(program):
                pytest.fail(f"seed {seed}\n{failure_report(program, difference, codegen)}", pytrace=False)
    assert counts["ops_fused"] > counts["ops_builtin"]


@pytest.mark.braid_only
def test_large_random_programs_match_when_lowered_for_cuda(cuda_codegen):
    with counting() as counts:
        for seed in range(LARGE_PROGRAMS):
            program = random_program(seed, LARGE)
            if difference := program_difference(program):
                pytest.fail(f"seed {seed}\n{failure_report(program, difference, cuda_codegen)}", pytrace=False)
    assert counts["ops_fused"] > counts["ops_builtin"]


@pytest.mark.braid_only
def test_random_programs_match_eager_when_replayed():
    with on_a_gpu(), counting() as counts:
        for seed in range(PROGRAMS_REPLAYED):
            program = random_program(seed).until_replayed()
            if difference := program_difference(program):
                pytest.fail(f"seed {seed}\n{failure_report(program, difference, DEFAULT_CODEGEN)}", pytrace=False)
    assert counts["cuda_graphs_replayed"] >= PROGRAMS_REPLAYED


@pytest.mark.braid_only
@pytest.mark.cpu_target
def test_wide_programs_match_eager_when_streamed(streaming_codegen):
    with counting() as counts:
        for seed in range(WIDE_PROGRAMS[streaming_codegen]):
            program = wide_program(seed)
            if difference := program_difference(program):
                pytest.fail(f"seed {seed}\n{failure_report(program, difference, streaming_codegen)}", pytrace=False)
    assert counts["blocks_streamed"] > 100 * WIDE_PROGRAMS[streaming_codegen]


@pytest.mark.braid_only
@pytest.mark.cpu_target
def test_wide_programs_match_eager_when_streamed_and_replayed():
    with on_a_gpu("interp-in-blocks"), counting() as counts:
        for seed in range(PROGRAMS_REPLAYED // 2):
            assert program_difference(wide_program(seed).until_replayed()) is None, f"seed {seed}"
    assert counts["cuda_graphs_replayed"] >= PROGRAMS_REPLAYED and counts["blocks_streamed"] > 0


@pytest.mark.braid_only
@pytest.mark.cpu_target
@pytest.mark.parametrize(
    ("generate", "seeds"), [(random_program, range(1500, 1800)), (wide_program, range(125))], ids=["any", "wide"]
)
def test_no_plan_peaks_far_above_its_builtins(generate, seeds):
    use_codegen("interp-in-blocks")
    try:
        for seed in seeds:
            assert peak_excess(generate(seed), NEGLIGIBLE_BYTES) is None, f"seed {seed}"
    finally:
        use_codegen(DEFAULT_CODEGEN)


@pytest.mark.braid_only
@pytest.mark.cpu_target
def test_hostile_programs_match_their_reference(codegen):
    with counting() as counts:
        failures = failures_of([hostile_program(seed) for seed in range(HOSTILE_PROGRAMS)])
    assert not failures, "\n\n".join(failures.values())
    assert counts["ops_fused"] > 10 * counts["ops_builtin"]


@pytest.mark.braid_only
@pytest.mark.cpu_target
@pytest.mark.parametrize("setup", SHIPPED_SETUPS)
@pytest.mark.parametrize(
    ("script", "seed", "count"),
    [
        ("random_programs.py", 1000, 6),
        ("hostile_programs.py", 1000, 20),
        ("hostile_programs.py", 6020, 20),
    ],
)
def test_programs_match_as_users_run_them(script, seed, count, setup):
    arguments = ("--codegen", "cpu", "--seed", seed, "--count", count)
    output = output_of(run_python(REPOSITORY / "scripts" / "checks" / script, *arguments, **SHIPPED_SETUPS[setup]))
    assert " 0 failed" in output and "no op ran fused" not in output


def test_shrinking_keeps_only_what_a_failure_needs():
    statements = ("t0 = data()", "t1 = t0 + 1", "t2 = t0 * 2", "t10 = t2.abs()", "t2.neg_()", "t3 = t1.sin()")
    program = Program(statements, ({"a": 2}, {"a": 3}))

    def difference(candidate):
        return "wrong" if "t3 = t1.sin()" in candidate.statements and {"a": 3} in candidate.bindings else None

    assert shrink(program, difference) == Program(("t0 = data()", "t1 = t0 + 1", "t3 = t1.sin()"), ({"a": 3},))
