"""Usage: python -m test.faults.gpu PREFIX. Faults of a CUDA installation, which is not copied and not changed."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from test.faults import causes, runs
from test.faults.copies import Copy, run_python, stand_in
from test.support.installations import Installation

DESCRIBE = """
import json, torch
libraries = {"cuDNN": torch._C._cudnn.getCompileVersion(), "NCCL": torch.cuda.nccl.version()[:3]}
versions = {name: ".".join(map(str, numbers)) for name, numbers in libraries.items()}
print(json.dumps([{"CUDA": torch.version.cuda, **versions}, "%d.%d" % torch.cuda.get_device_capability()]))
"""
# What the cause of each fault has to say.
CULPRITS = {
    "cuBLAS is 0.1% off": "on the GPU.*cuBLAS",
    "CUPTI records nothing": "CUPTI",
    "an older NCCL is loaded": "Another NCCL",
    "another cuDNN than declared": "Another cuDNN",
    "another NCCL than declared": "Another NCCL",
    "no code for a declared architecture": "GPU architectures",
    "a float16 kernel is missing": "erfc.* is missing for Half",
    "Triton's assembler fails": "TRITON_PTXAS_PATH",
}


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


def try_fault(name, variant, check, control):
    report = runs.run_only_named(variant, [f"checks/{check}"], control, experiments=True)
    catch, judgement = runs.catch_in(report, [f"checks/{check}"]), causes.judge(report, CULPRITS[name])
    named = "named" if judgement.is_named else "UNNAMED"
    print(f"{catch.mode or 'MISSED':8}{named:8}{name}  <-  {catch.evidence}\n{judgement.text}", flush=True)
    return catch.mode and judgement.is_named


if __name__ == "__main__":
    healthy = truly_declared(Installation(Path(sys.argv[1]).absolute()))
    control = runs.run_suite(healthy, "--mode", "basic")
    runs.insist_on_pass(control)
    with ThreadPoolExecutor() as pool:
        tries = {name: pool.submit(try_fault, name, *each, control) for name, each in broken_variants(healthy).items()}
    missed = [name for name, done in tries.items() if not done.result()]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
