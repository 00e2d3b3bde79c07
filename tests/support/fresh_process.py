"""Runs Python in a new process, for what happens once: loading the library and reading its variables."""

import os
import subprocess
import sys
import textwrap

from support.device import REPOSITORY


def run_python(*arguments, **variables):
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(REPOSITORY / "python")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **variables}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)


def run_source(source, *arguments, **variables):
    return run_python("-c", textwrap.dedent(source), *arguments, **variables)


def output_of(process):
    """Returns what a process printed, or fails with all of it if the process failed."""
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()
