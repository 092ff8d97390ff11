"""Backends and fallbacks that PyTorch would not choose here, but may on another node or for another model."""

import pytest
import torch
from support.compare import assert_close
from support.features import is_old, need
from support.processes import run_program
from support.sweep import TINY, WHOLE_VECTORS, WITH_TAIL, Row, Setting, over, sweep
from tables.backends import BACKENDS, ONEDNN_ROWS

LARGE_SHAPE = (3, 38, 17, 19)
SETTINGS = (
    WITH_TAIL,
    WHOLE_VECTORS,
    TINY,
    Setting(LARGE_SHAPE, ("contiguous", "channels_last"), threads=4),
    Setting(LARGE_SHAPE, threads=1),
)
# For each CPU capability, the narrower capabilities to try, each with the matching limit for oneDNN.
NARROWER = {"AVX512": {"avx2": "AVX2", "default": "SSE41"}, "AVX2": {"default": "SSE41"}}


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
@over(BACKENDS)
def test_backend(row: Row) -> None:
    sweep(row, SETTINGS)


@over(ONEDNN_ROWS)
def test_without_onednn(row: Row, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    sweep(row, SETTINGS)


@pytest.mark.parametrize("library", ["mkl" if torch.backends.mkl.is_available() else "pocketfft"])
def test_fft_of_a_broadcast_tensor(library: str) -> None:
    """The gradient of a sum is such a tensor, with strides of zero."""
    need("fft")
    broadcast = torch.tensor(1 + 2j).expand(6, 7)
    for transform in (torch.fft.fft, torch.fft.fft2, torch.fft.ifft2):
        assert_close(transform(broadcast), transform(broadcast.contiguous()), f"the result of {library}", slack=4)


@pytest.mark.parametrize("tables", ["pointwise", "shaped"])
@pytest.mark.parametrize("capability", ["avx2", "default"])
def test_narrower_instruction_set(capability: str, tables: str) -> None:
    """Check the kernels of other instruction sets, since an installation serves nodes of several kinds."""
    limit = NARROWER.get(torch.backends.cpu.get_cpu_capability(), {}).get(capability)
    if not limit:
        pytest.skip(f"{capability} is not a narrower set than the one in use")
    # Old versions ask the processor, not oneDNN, whether bfloat16 is supported.
    limits = {} if is_old() else {"ONEDNN_MAX_CPU_ISA": limit}
    output = run_program("sweep_tables.py", tables, ATEN_CPU_CAPABILITY=capability, **limits)
    assert output.splitlines()[-1].replace("NO AVX", "DEFAULT") == f"checked with {capability.upper()}"
