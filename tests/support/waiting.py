import time


def wait_for(condition, what=None, timeout=60):
    """Poll until `condition()` is truthy, and return it. The timeout only bounds a failure."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.05)
    return result
