"""Usage: solve_batches.py THREADS lu|others. Factorises batches of large matrices."""

import signal
import sys
import time

import torch

torch.set_num_threads(int(sys.argv[1]))
if torch.backends.mkl.is_available():
    # MKL's known defect can be an endless loop. The work needs less CPU time than importing torch did.
    signal.setitimer(signal.ITIMER_PROF, 5 * time.process_time())
torch.manual_seed(0)
general = torch.randn(8, 300, 300) + 60 * torch.eye(300)
symmetric, probe = general + general.mT, torch.randn(8, 300, 1)


def times(matrix: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    return (matrix * vector.mT).sum(2, keepdim=True)


def check(name: str, actual: torch.Tensor, wanted: torch.Tensor) -> None:
    error = ((actual - wanted).norm() / wanted.norm()).item()
    assert error < 1e-4, f"{name} is wrong by {error:.6f} of its size"


if sys.argv[2] == "lu":
    check("inv", times(torch.linalg.inv(general), times(general, probe)), probe)
    check("solve", torch.linalg.solve(general, times(general, probe)), probe)
else:
    lower, (q, r) = torch.linalg.cholesky(symmetric), torch.linalg.qr(general)
    check("cholesky", times(lower, times(lower.mT, probe)), times(symmetric, probe))
    check("qr", times(q, times(r, probe)), times(general, probe))
print("all are solved")
