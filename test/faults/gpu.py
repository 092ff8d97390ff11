"""Usage: python -m test.faults.gpu PREFIX. Faults of a CUDA installation, which is not copied and not changed."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from test.faults import runs
from test.faults.copies import Copy, run_python, stand_in
from test.support.installations import Installation

DESCRIBE = """
import json, torch
libraries = {"cuDNN": torch._C._cudnn.getCompileVersion(), "NCCL": torch.cuda.nccl.version()[:3]}
versions = {name: ".".join(map(str, numbers)) for name, numbers in libraries.items()}
print(json.dumps([{"CUDA": torch.version.cuda, **versions}, "%d.%d" % torch.cuda.get_device_capability()]))
"""


def truly_declared(installation):
    dependencies, capability = json.loads(run_python(Copy(installation), "-c", DESCRIBE))
    return Copy(installation, dependencies=dependencies, capabilities=(capability,))


def broken_variants(healthy):
    def declaring(**versions):
        return replace(healthy, dependencies={**healthy.dependencies, **versions})

    cublas = f'-DCUBLAS="libcublas.so.{healthy.dependencies["CUDA"].partition(".")[0]}"'
    return {
        "cuBLAS is 0.1% off": healthy.with_variables(LD_PRELOAD=str(stand_in("WRONG_CUBLAS", cublas))),
        "CUPTI records nothing": healthy.with_variables(LD_PRELOAD=str(stand_in("SILENT_CUPTI"))),
        "an older NCCL is loaded": healthy.with_variables(LD_PRELOAD=str(stand_in("OLD_NCCL"))),
        "another cuDNN than declared": declaring(cuDNN="8.4.1.50"),
        "another NCCL than declared": declaring(NCCL="2.12.12"),
        "no code for a declared architecture": replace(healthy, capabilities=(*healthy.capabilities, "3.0")),
        "a float16 kernel is missing": healthy.with_variables(PYTHONPATH=str(Path(__file__).with_name("no_kernel"))),
        "Triton's assembler fails": healthy.with_variables(TRITON_PTXAS_PATH=str(Path(__file__).with_name("ptxas"))),
    }


if __name__ == "__main__":
    healthy, missed = truly_declared(Installation(Path(sys.argv[1]).absolute())), []
    runs.insist_on_pass(runs.run_suite(healthy, "--mode", "basic"))
    for name, variant in broken_variants(healthy).items():
        catch = runs.run_until_caught(variant, jobs=None)
        print(f"{catch.mode or 'MISSED':8}{name}  <-  {catch.evidence}", flush=True)
        missed += [] if catch.mode else [name]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
