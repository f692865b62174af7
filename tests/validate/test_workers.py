"""A module of its own, since each worker imports it."""

import os
import signal
import time

from armconv.validate import Job, Validation
from armconv.validate.workers import validate_apart


def _misbehave(job):
    if job.path == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(60 * (job.path == "hang"))
    return Validation(job.title, 0)


def test_a_crash_or_a_hang_stops_only_its_own_model():
    results = dict(validate_apart([Job("crash"), Job("hang", timeout=0.5), Job("fine")], _misbehave, 2))
    assert [results[index].exit_code for index in range(3)] == [70, 1, 0]
    assert ("died" in results[0].error, results[1].error) == (True, "it took over 0.5 s")
