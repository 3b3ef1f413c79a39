"""Running a marked test's body: once if it measures through the fixture, else once for each step."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import pytest

from perfguard.measure.recording import Recording


@contextmanager
def repeated(item: pytest.Item, recording: Recording, warmup: int, failed: Callable[[], bool]) -> Iterator[None]:
    """Swap the test function for one that repeats it, on the thread and event loop that run the test."""
    if not isinstance(item, pytest.Function):
        recording.fail("Only test functions and methods can be profiled. Take the npu_profile marker off this item.")
        yield
        return
    function = item.obj
    wrapper = _wrap(function, functools.partial(_executions, item, function, recording, warmup, failed))
    with ExitStack() as restore:
        item.obj = wrapper
        restore.callback(setattr, item, "obj", function)
        if _is_test_case(item) and inspect.iscoroutinefunction(function):
            # IsolatedAsyncioTestCase looks the method up on the instance, and would silently run the original.
            vars(item.instance)[item.name] = wrapper
            restore.callback(vars(item.instance).pop, item.name, None)
        yield


def _wrap(function: Callable[..., Any], executions: Callable[[], Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def plain(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = None
        with closing(executions()) as each:
            for _ in each:
                result = function(*args, **kwargs)
                if hasattr(result, "__await__") or hasattr(result, "__aiter__"):
                    break  # Nothing has run, and pytest says so.
        return result

    @functools.wraps(function)
    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = None
        with closing(executions()) as each:
            for _ in each:
                result = await function(*args, **kwargs)
        return result

    return asynchronous if inspect.iscoroutinefunction(function) else plain


def _executions(
    item: pytest.Function, function: Callable[..., Any], recording: Recording, warmup: int, failed: Callable[[], bool]
) -> Iterator[None]:
    """Yield once for each time the body is to run."""
    try:
        if _may_use_fixture(item, function, warmup):
            yield  # Only running the body tells whether it measures by itself.
            unused = "npu_profile" in inspect.signature(function).parameters and not recording.touched
            if recording.begun or recording.problem or unused or failed():
                return
            steps = recording.further_steps()
        else:
            steps = recording.handle.steps()
        with closing(steps):  # type: ignore[type-var]
            for _ in steps:
                yield
                if failed():  # A failed subtest raises nothing, and would be reported once for each step.
                    return
    finally:
        recording.stop()


def _may_use_fixture(item: pytest.Function, function: Callable[..., Any], warmup: int) -> bool:
    if "npu_profile" in item.fixturenames:
        return True
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is not None and "npu_profile" in (*code.co_names, *code.co_consts):
        return True
    # A helper might reach the fixture. Finding out costs nothing where the run can count as a warm-up.
    return warmup > 0 and (item.instance is not None or "request" in item.fixturenames)


def _is_test_case(item: pytest.Function) -> bool:
    return any(kind.__module__ == "unittest.case" for kind in type(item.instance).__mro__)
