"""Usage: python -m test.faults.gpu PREFIX. Faults of a CUDA installation, which is not copied and not changed."""

import json
import os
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

    def preloading(*switches):
        return healthy.with_variables(LD_PRELOAD=str(stand_in(*switches)))

    here, declared = Path(__file__).parent, "test_cuda_build::test_library_is_the_declared_one"
    # name: (the broken variant, the check that should see it)
    return {
        "cuBLAS is 0.1% off": (preloading("WRONG_CUBLAS", cublas), "test_gpu_numerics::test_common_dtypes[*mm*"),
        "CUPTI records nothing": (preloading("SILENT_CUPTI"), "test_gpu::test_profiler_links_*"),
        "an older NCCL is loaded": (preloading("OLD_NCCL"), "test_cuda_build::test_library_is_no_older_*"),
        "another cuDNN than declared": (declaring(cuDNN="8.4.1.50"), f"{declared}[cudnn*"),
        "another NCCL than declared": (declaring(NCCL="2.12.12"), f"{declared}[nccl*"),
        "no code for a declared architecture": (
            replace(healthy, capabilities=(*healthy.capabilities, "3.0")),
            "test_cuda_build::test_declared_architectures_*",
        ),
        "a float16 kernel is missing": (
            healthy.with_variables(
                PYTHONPATH=os.pathsep.join([str(here / "no_kernel"), os.environ.get("PYTHONPATH", "")])
            ),
            "test_gpu_numerics::test_common_dtypes[erfc]",
        ),
        "Triton's assembler fails": (
            healthy.with_variables(TRITON_PTXAS_PATH=str(here / "ptxas")),
            "test_gpu::test_triton_kernel",
        ),
    }


if __name__ == "__main__":
    healthy, missed = truly_declared(Installation(Path(sys.argv[1]).absolute())), []
    control = runs.run_suite(healthy, "--mode", "basic")
    runs.insist_on_pass(control)
    for name, (variant, check) in broken_variants(healthy).items():
        catch = runs.run_named(variant, [f"checks/{check}"], control)
        print(f"{catch.mode or 'MISSED':8}{name}  <-  {catch.evidence}", flush=True)
        missed += [] if catch.mode else [name]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
