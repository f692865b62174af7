"""Validate many models, each in a process of its own, so that not even a crash stops the others."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from time import monotonic

from armconv.validate.job import Job
from armconv.validate.results import Validation

_CRASHED = 70
_TIMED_OUT = 1
_POLL_SECONDS = 0.2


def validate_apart(
    jobs: Sequence[Job], validate: Callable[[Job], Validation], at_once: int
) -> Iterator[tuple[int, Validation]]:
    """Each job's position and result, as they finish. `validate` must be a function that can be imported."""
    waiting, running = deque(enumerate(jobs)), dict[int, _Worker]()
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                position, job = waiting.popleft()
                running[position] = _Worker(job, validate)
            wait([worker.pipe for worker in running.values()], _POLL_SECONDS)
            for position, worker in list(running.items()):
                if result := worker.result():
                    running.pop(position).stop()
                    yield position, result
    finally:
        for worker in running.values():
            worker.stop()


class _Worker:
    def __init__(self, job: Job, validate: Callable[[Job], Validation]) -> None:
        context = multiprocessing.get_context("spawn")
        self.job, self.start = job, monotonic()
        self.pipe, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(validate, job, sender))
        self.process.start()
        sender.close()

    def result(self) -> Validation | None:
        title, timeout, seconds = self.job.title, self.job.timeout, monotonic() - self.start
        if not self.pipe.poll():
            is_late = timeout is not None and seconds > timeout
            return Validation(title, _TIMED_OUT, f"it took over {timeout:g} s", seconds=seconds) if is_late else None
        try:
            result: Validation = self.pipe.recv()
        except EOFError:
            self.process.join()
            code = self.process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return Validation(title, _CRASHED, f"the process that checked it died ({cause})", seconds=seconds)
        return result

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _work(validate: Callable[[Job], Validation], job: Job, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers it.
    sender.send(validate(job))
