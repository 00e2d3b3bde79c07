"""A pool of worker processes in which a crash or a hang costs one job and not the run."""

import faulthandler
import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any


class WorkerDied(Exception):
    """The worker crashed or ran out of time; its traceback is on stderr."""


def call_with_deadline(seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    faulthandler.enable()
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Workers:
    """Each thread owns a one-process pool, since a death breaks the whole of a ProcessPoolExecutor."""

    def __init__(self, count: int, seconds_per_job: float) -> None:
        self.threads = ThreadPoolExecutor(count)
        self.pools: dict[int, ProcessPoolExecutor] = {}
        self.seconds_per_job = seconds_per_job

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self.threads.submit(self.run, function, *arguments)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        thread = threading.get_ident()
        if thread not in self.pools:
            self.pools[thread] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self.pools[thread].submit(call_with_deadline, self.seconds_per_job, function, *arguments).result()
        except BrokenProcessPool:
            self.pools.pop(thread).shutdown()
            raise WorkerDied(f"the process crashed, or took more than {self.seconds_per_job:g} s") from None

    def close(self) -> None:
        self.threads.shutdown(cancel_futures=True)
        for pool in self.pools.values():
            pool.shutdown()
