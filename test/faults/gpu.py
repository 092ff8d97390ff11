"""Usage: python -m test.faults.gpu PREFIX. Faults of a CUDA installation, which is not copied and not changed."""

import sys
from pathlib import Path

from test.faults import runs
from test.faults.copies import Copy, run_python, stand_in
from test.support.installations import Installation


def broken_variants(installation):
    healthy = Copy(installation)
    cuda = run_python(healthy, "-c", "import torch; print(torch.version.cuda)").strip()
    cublas = f'-DCUBLAS="libcublas.so.{cuda.partition(".")[0]}"'
    return {
        "cuBLAS is 0.1% off": healthy.with_variables(LD_PRELOAD=str(stand_in("WRONG_CUBLAS", cublas))),
        "CUPTI records nothing": healthy.with_variables(LD_PRELOAD=str(stand_in("SILENT_CUPTI"))),
        "an older NCCL is loaded": healthy.with_variables(LD_PRELOAD=str(stand_in("OLD_NCCL"))),
        "another cuDNN than declared": Copy(installation, {}, {"CUDA": cuda, "cuDNN": "8.4.1.50"}),
        "Triton's assembler fails": healthy.with_variables(TRITON_PTXAS_PATH=str(Path(__file__).with_name("ptxas"))),
    }


if __name__ == "__main__":
    installation, missed = Installation(Path(sys.argv[1]).absolute()), []
    runs.insist_on_pass(runs.run_suite(Copy(installation), "--mode", "basic"))
    for name, variant in broken_variants(installation).items():
        catch = runs.run_until_caught(variant, jobs=None)
        print(f"{catch.mode or 'MISSED':8}{name}  <-  {catch.evidence}", flush=True)
        missed += [] if catch.mode else [name]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
