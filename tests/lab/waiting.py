"""Waiting for a condition, which is how tests stay right on a loaded machine."""
import time
from typing import Any, Callable, Optional, TypeVar, overload

T = TypeVar("T")
PATIENCE = 30.0


@overload
def wait_for(probe: Callable[[], Optional[T]], what: str = ..., timeout: float = ...) -> T: ...
@overload
def wait_for(probe: Callable[[], Any], what: str = ..., timeout: float = ...) -> Any: ...


def wait_for(probe: Callable[[], Any], what: str = "", timeout: float = PATIENCE) -> Any:
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or probe}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
