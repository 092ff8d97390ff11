"""Usage: fftw.py FOLDER

Compares FFTW's transforms in single and double precision with the sum that defines them.
"""

import cmath
import ctypes
import glob
import os
import random
import sys

FORWARD, MEASURE = -1, 0
# Powers of two, a prime, and mixed factors take different algorithms.
SIZES = (8, 97, 360, 4096)
draw = random.Random(1)


def transform(library, start, number, values, is_real):
    def find(name, result=None):
        function = getattr(library, f"{start}_{name}")
        function.restype = result
        return function

    n = len(values)
    # Only memory from FFTW is aligned for its vector code.
    size = ctypes.c_size_t(2 * n * ctypes.sizeof(number))
    given, found = ((number * (2 * n)).from_address(find("malloc", ctypes.c_void_p)(size)) for _ in range(2))
    if is_real:
        plan = find("plan_dft_r2c_1d", ctypes.c_void_p)(n, given, found, MEASURE)
        given[:n] = values
    else:
        plan = find("plan_dft_1d", ctypes.c_void_p)(n, given, found, FORWARD, MEASURE)
        given[:] = [part for value in values for part in (value.real, value.imag)]
    find("execute")(ctypes.c_void_p(plan))
    return list(map(complex, found[::2], found[1::2]))[: n // 2 + 1 if is_real else n]


def check(library, start, number, tolerance):
    getattr(library, f"{start}_set_timelimit")(ctypes.c_double(0.05))
    for n in SIZES:
        roots = [cmath.exp(-2j * cmath.pi * k / n) for k in range(n)]
        for is_real in (False, True):
            values = [draw.randint(-9, 9) + (0 if is_real else 1j * draw.randint(-9, 9)) for _ in range(n)]
            found = transform(library, start, number, values, is_real)
            for k in range(len(found)) if n < 500 else draw.sample(range(len(found)), 50):
                expected = sum(value * roots[j * k % n] for j, value in enumerate(values))
                if not abs(found[k] - expected) < tolerance * n**0.5:
                    detail = f"Element {k} of {start}'s transform of {n} values is {found[k]}, and not {expected}."
                    sys.exit(f"{detail}\nFAULT: FFTW gives wrong results.")


checked = 0
for file, *precision in (("fftw3", "fftw", ctypes.c_double, 1e-11), ("fftw3f", "fftwf", ctypes.c_float, 1e-4)):
    for path in sorted(glob.glob(os.path.join(glob.escape(sys.argv[1]), f"lib*/lib{file}.so")))[:1]:
        check(ctypes.CDLL(path), *precision)
        checked += 1
if not checked:
    print("NOT TESTED: the module has no libfftw3.so")
    sys.exit(77)
