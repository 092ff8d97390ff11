"""Factorises a matrix on several threads after a fork, as a program does once a DataLoader has started."""

import ctypes
import faulthandler
import os
from contextlib import suppress

import torch

THREADS, TIMEOUT = 4, 30

# OpenBLAS limits $OPENBLAS_NUM_THREADS to the number of cores, but does not limit this call.
with suppress(OSError):
    ctypes.CDLL("libopenblas.so.0", os.RTLD_NOLOAD).openblas_set_num_threads(THREADS)
if not os.fork():
    os._exit(0)
os.wait()
faulthandler.dump_traceback_later(TIMEOUT, exit=True)
print(torch.linalg.lu_factor(2 * torch.eye(200, dtype=torch.float64)).LU.sum().item())
