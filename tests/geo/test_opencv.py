import subprocess
import sys

# A process of its own, in which gffzarr has not been imported, and OpenCV's pool is running.
SCRIPT = """
import os
import cv2
import numpy as np

cv2.setNumThreads(3)
classes = np.random.default_rng(0).integers(0, 3, (600, 600), "u1")
cv2.connectedComponents(classes)

from gffzarr.geo import serial_opencv
from gffzarr.labels import Cleaning

assert cv2.getNumThreads() == 3
with serial_opencv():
    cleaned = Cleaning()(classes)
    assert cv2.getNumThreads() == 1
assert cv2.getNumThreads() == 3
if not (child := os.fork()):
    os._exit(int((Cleaning()(classes) != cleaned).any()))
assert os.waitpid(child, 0)[1] == 0
"""


def test_opencvs_threads_are_off_only_during_our_calls_which_survive_a_fork():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, timeout=120)
