import os
import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource
from gffzarr.io.memory import reusing_memory
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        b"x" * 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
with reusing_memory():
    with reusing_memory():
        pass
    inside = faults()
print(inside, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_a_dask_workers_allocator_reuses_memory_in_our_tasks_alone():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    output = subprocess.check_output([sys.executable, "-c", FAULTS], env=environment)
    inside, afterwards = map(int, output.split())
    assert 10 * inside <= afterwards
