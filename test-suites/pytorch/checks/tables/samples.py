"""Where PyTorch's samples of its operators cannot be judged as they are. All are patterns for their names."""

import re

# Their results are undefined, random or in any order, say what the dtype or the memory is, or need a compiler.
NOT_TO_JUDGE = re.compile(
    r"empty|resize|as_strided|jiterator|nextafter|linalg\.eig(vals)?$|^rand|^normal|^uniform|dropout"
)
# Repeating rows makes a matrix singular. Private operators need not check their operands.
NOT_TO_ENLARGE = re.compile(
    r"^_|^torch\.ops|linalg\.(?!vec|cross)|cholesky|^lu|svd|qr|det|inverse|solve|matrix_exp|combinations"
)
# These check their indices and masks, which may therefore grow too.
WITH_INDICES = re.compile(r"^(gather|take|where|masked|index_(add|select|fill|reduce)|scatter_(add|reduce))")
COMPOSITE = re.compile(
    r"^nn\.functional\.(?!max_pool|.*shuffle|interp|upsample|pad)|^masked\.|_reduce\.mean|trapz|trapezoid|gradient"
)
# Defects of healthy builds, by the text that a failure would begin with.
SPARED = re.compile(
    r"histc \(b?float16"  # counts in 16 bits
    r"|adaptive_max_pool.d \(b?float16"  # rounds its indices to 16 bits
)
