import contextvars
import itertools
import threading
from concurrent.futures import wait

import pytest
from support.streams import python

from batchfeed.core.threads import ThreadPool


def test_map_keeps_the_order_and_takes_few_items_ahead():
    items = itertools.count()
    with ThreadPool("test", 3) as pool:
        squares = list(itertools.islice(pool.map(lambda n: n * n, items), 50))
    assert squares == [n * n for n in range(50)]
    assert next(items) <= 50 + 6


def test_the_lowest_priority_goes_first_and_then_the_oldest():
    gate, order = threading.Event(), []
    with ThreadPool("test", 1) as pool:
        pool.submit(gate.wait, priority=-1)
        tasks = zip("abcd", [2, 1, 2, 1], strict=True)
        futures = [pool.submit(order.append, name, priority=n) for name, n in tasks]
        gate.set()
        wait(futures)
    assert order == list("bdac")


def test_a_task_has_its_submitters_context_and_any_error_comes_back():
    variable = contextvars.ContextVar("variable")
    variable.set(7)
    with ThreadPool("test", 1) as pool:
        with pytest.raises(StopIteration):
            pool.submit(next, iter(())).result()
        assert pool.submit(variable.get).result() == 7


def test_closing_cancels_what_has_not_begun_and_ends_the_threads():
    begun, gate = threading.Event(), threading.Event()
    with ThreadPool("closing", 1) as pool:
        running, waiting = pool.submit(lambda: begun.set() or gate.wait()), pool.submit(int)
        begun.wait()
        pool.cancel()
        gate.set()
    assert running.result() and waiting.cancelled() and pool.submit(int).cancelled()
    assert not wait([waiting]).not_done
    assert "closing" not in [thread.name for thread in threading.enumerate()]


def test_a_stuck_task_does_not_hold_up_the_exit():
    program = """
        import threading
        from batchfeed.core.threads import ThreadPool
        ThreadPool("test", 1).submit(threading.Event().wait)
        print("done")
    """
    assert python(program) == "done\n"
