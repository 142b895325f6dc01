"""Time a whole command, and take its peak memory, on Linux or macOS."""

import subprocess
import sys
from pathlib import Path

FQTOOL = Path(sys.executable).with_name("fqtool")

# A child starts with its parent's peak, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(*command, allowed=(0,)):
    """The seconds that the command took, and the megabytes that its largest process held."""
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)], capture_output=True, text=True, check=True
    )
    code, seconds, peak = done.stdout.split()
    if int(code) not in allowed:
        sys.exit(f"{' '.join(map(str, command))} exited with {code}:\n{done.stderr[-2000:]}")
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
