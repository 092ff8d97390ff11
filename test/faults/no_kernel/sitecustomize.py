"""On $PYTHONPATH, this takes the float16 kernel of `erfc` away from the GPU."""

import torch


def erfc(tensor):
    if tensor.dtype == torch.float16:
        raise RuntimeError("\"erfc_cuda\" not implemented for 'Half'")
    return torch.erfc(tensor, out=torch.empty(0, dtype=torch.result_type(tensor, 1.0), device=tensor.device))


library = torch.library.Library("aten", "IMPL")
library.impl("erfc", erfc, "CUDA")
