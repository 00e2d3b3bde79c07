"""python -m torch_braid explain, and the modes of compiling, which take a process each."""

import sys
import textwrap

import pytest
from support.explaining import Page, column
from support.fresh_process import output_of, run_python, run_source

pytestmark = pytest.mark.braid_only


def explain_script(folder, source, *arguments, **variables):
    (folder / "script.py").write_text(textwrap.dedent(source))
    command = ("-m", "torch_braid", "explain", "-o", folder / "page.html", folder / "script.py", *arguments)
    return run_python(*command, **variables)


@pytest.mark.needs_values
def test_a_script_runs_as_main_and_a_graph_that_runs_once_is_fused(tmp_path):
    (tmp_path / "beside.py").write_text("SCALE = 3")
    source = """\
        import os, sys, torch, beside
        os.chdir("/")
        if __name__ == "__main__":
            print(sys.argv[1:], (torch.tensor([1.0, 2.0]).to("braid") * beside.SCALE).sum().item())
            print(torch.braid.stats()["graphs_unplanned"], "unplanned")
            sys.exit(7)
    """
    process = explain_script(tmp_path, source, "-o", "--help", "--", "a b", BRAID_COMPILE="background")
    assert process.returncode == 7, process.stderr
    assert process.stdout.startswith("['-o', '--help', '--', 'a b'] 9.0\n0 unplanned\n")
    assert column(process.stdout, "Kernels", "ops") == ["mul, sum"]
    assert column(process.stdout, "Compiles", "cause") == ["new graph"]
    assert "compiled at first sight" in process.stdout
    assert "script.py:4" in Page(tmp_path / "page.html").text


def test_a_script_that_fails_is_still_explained(tmp_path):
    source = """\
        import torch
        (torch.ones(2).to("braid") + 1).tolist()
        raise KeyError("lost")
    """
    process = explain_script(tmp_path, source, BRAID_COMPILE="off")
    assert process.returncode == 1
    assert "KeyError: 'lost'" in process.stderr and "runpy" not in process.stderr
    assert column(process.stdout, "Builtins", "not fused because") == ["BRAID_COMPILE is off"]
    assert "script.py:2" in Page(tmp_path / "page.html").text


@pytest.mark.cpu_target
@pytest.mark.parametrize("compiler", ["c++", "no-such-compiler"])
def test_it_says_when_kernels_are_interpreted(tmp_path, compiler):
    source = """\
        import torch, torch_braid
        x = torch.ones(2).to("braid")
        for _ in range(3):
            (x + 1).tolist()
        with torch.braid.explain() as report:
            (x + 1).tolist()
            (x * 2).tolist()
        print(report)
    """
    variables = {"BRAID_COMPILE": "background", "BRAID_CODEGEN": "cpu", "BRAID_CACHE_DIR": str(tmp_path)}
    output = output_of(run_source(source, CXX=compiler, **variables))
    assert "ran 2 ops fused into 2 kernels" in output
    assert ("Kernels were interpreted" in output) == (compiler != "c++")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the script"),
        (["missing.py"], "there is no file missing.py"),
        (["-o", "missing/page.html", "script.py"], "cannot write"),
        (["-o", "script.py", "script.py"], "would overwrite the script"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_runs(tmp_path, monkeypatch, capsys, arguments, message):
    from torch_braid.__main__ import main

    (tmp_path / "script.py").write_text("print('ran')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["torch_braid", "explain", *arguments])
    with pytest.raises(SystemExit, match="2"):
        main()
    output = capsys.readouterr()
    assert message in output.err and not output.out
