"""python -m torch_braid: the command-line tools."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from torch_braid._explain import explain


def _run_script(script: Path, arguments: list[str]) -> str | int | None:
    """Run a script as python would, and return what it would pass to sys.exit."""
    # The path is absolute so that its lines can be read after it has changed directory.
    path = str(script.absolute())
    loader, module = SourceFileLoader("__main__", path), ModuleType("__main__")
    vars(module).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=sys.modules["builtins"])
    # It stays the main module, since threads and exit handlers may pickle its classes after it has ended.
    sys.modules["__main__"] = module
    sys.argv = [str(script), *arguments]
    sys.path[0] = str(script.resolve().parent)
    try:
        exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    except SystemExit as request:
        return request.code
    except BaseException as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return None


def _script_of(parser: argparse.ArgumentParser, command: list[str]) -> Path:
    if not command:
        parser.error("name the script to run")
    script = Path(command[0])
    if not script.is_file():
        parser.error(f"there is no file {script}")
    return script


def _run_cuda_script(parser: argparse.ArgumentParser, command: list[str]) -> str | int | None:
    script = _script_of(parser, command)
    importlib.import_module("torch_braid._redirect").redirect_cuda()
    return _run_script(script, command[1:])


def _explain_script(parser: argparse.ArgumentParser, page: Path, command: list[str]) -> str | int | None:
    script, page = _script_of(parser, command), page.absolute()
    # These are checked first, since the script may run for hours.
    if page.is_dir() or not page.parent.is_dir() or not os.access(page if page.exists() else page.parent, os.W_OK):
        parser.error(f"cannot write {page}")
    if page.exists() and page.samefile(script):
        parser.error("the page would overwrite the script")
    with explain() as explanation:
        status = _run_script(script, command[1:])
    # Neither a closed pipe nor a full disk may cost both the page and the tables.
    try:
        print(f"\n{explanation}\n", flush=True)
    finally:
        explanation.save(page)
    print(f"Every row, the graphs and the kernels' source: {page}")
    return status


def main() -> str | int | None:
    parser = argparse.ArgumentParser(prog="python -m torch_braid")
    tools = parser.add_subparsers(dest="tool", required=True)
    tools.add_parser("doctor", help="check the installation")
    runner = tools.add_parser(
        "run", help="run a script that was written for CUDA on braid", usage="%(prog)s [-h] script.py [args ...]"
    )
    explainer = tools.add_parser(
        "explain",
        help="run a script and say what would make it faster",
        usage="%(prog)s [-h] [-o PAGE] script.py [args ...]",
    )
    explainer.add_argument(
        "-o",
        "--output",
        type=Path,
        default="braid-explain.html",
        metavar="PAGE",
        help="the HTML page to write (default: %(default)s)",
    )
    for tool in (runner, explainer):
        tool.add_argument("command", nargs=argparse.REMAINDER, help="the script and its own arguments")
    options = parser.parse_args()
    if options.tool == "doctor":
        return int(importlib.import_module("torch_braid._doctor").main())
    if options.tool == "run":
        return _run_cuda_script(runner, options.command)
    return _explain_script(explainer, options.output, options.command)


if __name__ == "__main__":
    sys.exit(main())
