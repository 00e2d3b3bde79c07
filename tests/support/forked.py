"""Runs a function in a process that has not loaded Braid, forked from one that has already paid for `import torch`.

The function's module must not load Braid when it is imported. The process ends without running exit handlers: a test
of those needs support.fresh_process. With TEST_DEVICE="cuda" among its variables, it never loads Braid.
"""

import faulthandler
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

SECONDS_TO_FINISH = 300

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pytest", "torch", "torch._dynamo"])


def main(folder, variables, function, arguments):
    os.environ.update({"TMPDIR": folder, **variables})
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY), descriptor)
    faulthandler.enable()
    faulthandler.dump_traceback_later(SECONDS_TO_FINISH, exit=True)
    if variables.get("TEST_DEVICE", "braid") == "braid":
        import torch_braid  # noqa: F401

    function(*arguments)
    sys.stdout.flush()


class Forked:
    def __init__(self, function, *arguments, **variables):
        self.folder = tempfile.TemporaryDirectory()
        self.logs = [Path(self.folder.name, name) for name in ("stdout", "stderr")]
        for log in self.logs:
            log.touch()
        variables = {name: str(value) for name, value in variables.items()}
        self.process = CONTEXT.Process(target=main, args=(self.folder.name, variables, function, arguments))
        self.process.start()

    def finish(self):
        self.process.join()
        with self.folder:
            return CompletedProcess([], self.process.exitcode, *(log.read_text() for log in self.logs))


def run_forked(function, *arguments, **variables):
    return Forked(function, *arguments, **variables).finish()
