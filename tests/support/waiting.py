import time


def wait_for(condition, what=None, timeout=60):
    """Poll until `condition()` is truthy, and return it. The timeout only bounds a failure."""
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < timeout, f"gave up waiting for {what or condition}"
        # A long wait asks less often, and so leaves the processor to what it waits for.
        time.sleep(min(0.05 + waited / 20, 0.3))
    return result
