"""Run what may crash the process."""

import faulthandler
import os
import tempfile

import pytest


def in_child(work):
    """Whether it succeeds, and what it printed. `work` returns a true value for a failure."""
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    with tempfile.TemporaryFile() as log:
        if (child := os.fork()) == 0:
            try:
                faulthandler.disable()
                os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
                os._exit(int(bool(work())))
            finally:
                os._exit(1)
        succeeded = os.waitpid(child, 0)[1] == 0
        log.seek(0)
        return succeeded, log.read().decode(errors="replace")
