"""Patterns for the names of operators whose PyTorch samples cannot be checked in the usual way."""

import re

from support.features import is_old

# Their results are undefined, random or unordered, depend on the dtype or the memory, or need a compiler.
NOT_CHECKABLE = re.compile(
    r"empty|resize|as_strided($|\.)|jiterator|linalg\.eig(vals)?$|^rand|^normal|^uniform|dropout(?!_backward)"
)
FIXED_LAYOUT = re.compile(r"as_strided")
# Repeating rows makes a matrix singular. Private operators need not check their operands.
NOT_ENLARGEABLE = re.compile(
    r"^_|^torch\.ops|linalg\.(?!vec|cross)|cholesky|^lu|svd|qr|det|inverse|solve|matrix_exp|combinations"
    r"|as_strided|^nn\.(RNN|GRU|LSTM|Transformer|Multihead)"
)
# These check their indices and masks, which may therefore grow too.
WITH_INDICES = re.compile(r"^(gather|take|where|masked|index_(add|select|fill|reduce)|scatter_(add|reduce))")
COMPOSITE = re.compile(
    r"^nn\.functional\.(?!max_pool|.*shuffle|interp|upsample|pad|(bi)?linear)"
    r"|^masked\.|_reduce\.mean|trapz|trapezoid|gradient"
)
# From 2.14 on, PyTorch's samples no longer mark expected failures, so the next two patterns do not rely on the marks.
# Inputs overlap, indices repeat, or the gradient presumes normalised inputs.
NOT_BY_DIFFERENCES = re.compile(r"as_strided_scatter|max_unpool\dd$|ctc_loss|CTCLoss")
NOT_ON_A_GPU = re.compile(
    r"sort$|topk|kthvalue|median|^mode$|^unique$"  # each device breaks ties in its own way; the tables have none
    r"|^(byte|char|short|int|long)$|^bitwise_\w+_shift"  # undefined beyond the range of the dtype
    r"|_lowrank|^linalg\.lu(_factor(_ex)?)?$|^_?native_batch_norm(_legit)?$|_scaled_mm"
    r"|^nn\.functional\.(conv3d|embedding|fractional_max_pool.d|\w+_attention(_forward)?)$"
)
# PyTorch does not compare their GPU kernels with the CPU's, because of extreme values, which we leave out.
ALSO_ON_A_GPU = re.compile(r"^special\.(\w+_polynomial|zeta)")
# Known defects that correct builds have too. The pattern matches the start of the failure's message.
KNOWN_DEFECTS = re.compile(
    r"histc \(b?float16"  # counts in 16 bits
    r"|adaptive_max_pool.d \(b?float16"  # rounds its indices to 16 bits
    r"|(avg_pool2d|AvgPool2d) \(\w+, channels_last.* on the CPU"  # https://github.com/pytorch/pytorch/issues/188344
    + (r"|max_pool2d \(int\d+, channels_last" if is_old() else "")  # starts from the integers' infinity, which is zero
)
