"""A quick seeded run of the random programs; scripts/random_programs.py runs more."""

import pytest
from support.counters import counting
from support.device import DEFAULT_CODEGEN, on_a_gpu
from support.programs import Program, failure_report, program_difference, shrink
from support.random_programs import LARGE, random_program

PROGRAMS_INTERPRETED = 400
PROGRAMS_COMPILED = 10
PROGRAMS_REPLAYED = 40
LARGE_PROGRAMS = 40


def test_random_programs_match_eager(codegen):
    with counting() as counts:
        for seed in range(PROGRAMS_INTERPRETED if codegen == "interp" else PROGRAMS_COMPILED):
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


def test_shrinking_keeps_only_what_a_failure_needs():
    statements = ("t0 = data()", "t1 = t0 + 1", "t2 = t0 * 2", "t10 = t2.abs()", "t2.neg_()", "t3 = t1.sin()")
    program = Program(statements, ({"a": 2}, {"a": 3}))

    def difference(candidate):
        return "wrong" if "t3 = t1.sin()" in candidate.statements and {"a": 3} in candidate.bindings else None

    assert shrink(program, difference) == Program(("t0 = data()", "t1 = t0 + 1", "t3 = t1.sin()"), ({"a": 3},))
