"""Loops that spread work over threads."""

import _thread
import functools
import threading
from operator import methodcaller

import pytest
import torch

from pcclass.ops.cpu import team
from pcclass.runtime import threads

loops = pytest.mark.parametrize("for_each", [threads.for_each, team.for_each])


def use_threads(count):
    threads.set_threads(count)
    torch.set_num_threads(count)


@loops
@pytest.mark.parametrize("thread_count", [1, 2, 5])
@pytest.mark.parametrize("count", [0, 1, 3, 200])
def test_each_index_is_done_once_also_when_loops_are_nested(for_each, thread_count, count):
    use_threads(thread_count)
    done = []
    for_each(lambda i: for_each(lambda j: done.append((i, j)), 4), count)
    assert sorted(done) == [(i, j) for i in range(count) for j in range(4)]


@loops
@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_on_any_thread_reaches_the_caller(for_each, in_caller):
    use_threads(2)
    caller, both_working = threading.current_thread(), threading.Barrier(2, timeout=60)

    def work(index):
        both_working.wait()
        if (threading.current_thread() is caller) == in_caller:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        for_each(work, 2)


def test_ctrl_c_just_as_the_team_starts_is_not_lost(monkeypatch):
    start = team._start_team()
    if start is None:
        pytest.skip("this PyTorch has no OpenMP team")

    def interrupted(task, *arguments):
        # No Python code runs between the two calls, so the signal is still pending in the task.
        calls = [_thread.interrupt_main, functools.partial(start, task, *arguments)]
        list(map(methodcaller("__call__"), calls))

    use_threads(2)
    monkeypatch.setattr(team, "_start_team", lambda: interrupted)
    with pytest.raises(KeyboardInterrupt):
        team.for_each(abs, 2)
