# What is known about the ways in which any Python package breaks. docs/causes.md describes the keys.
optional: [numpy]
variables: (MKL|OPENBLAS|BLIS|OMP|GOMP|KMP|MALLOC)_(?!NUM_THREADS|HOME|ROOT|LIB|INC).*|FLEXIBLAS(_CONFIG)?|NPY_.*|GLIBC_TUNABLES
parts:
  BLAS: [cblas_dgemm, dgemm_, scipy_cblas_dgemm64_, cblas_dgemm64_, scipy_dgemm_]
  MKL: [MKL_Get_Max_Threads, mkl_serv_get_max_threads]

experiments:
  - &openblas
    change: with OPENBLAS_CORETYPE=Haswell
    variables: {OPENBLAS_CORETYPE: Haswell}
    library: lib\w*openblas
    cpu_flag: avx512f
    summary: OpenBLAS's kernels for this processor are at fault.
    advice: rebuild or update OpenBLAS.
    shows: [BLAS]
  - {<<: *openblas, change: with OPENBLAS_CORETYPE=Nehalem, variables: {OPENBLAS_CORETYPE: Nehalem}, cpu_flag: avx}
  - {<<: *openblas, change: with OPENBLAS_CORETYPE=ARMV8, variables: {OPENBLAS_CORETYPE: ARMV8}, cpu_flag: asimd}
  - change: with FLEXIBLAS=NETLIB
    variables: {FLEXIBLAS: NETLIB}
    library: libflexiblas
    summary: The library behind FlexiBLAS is at fault.
    advice: rebuild or update that library, or make another FlexiBLAS's default.
    shows: [libflexiblas_, libopenblas, libblis]
  - change: with MKL_CBWR=COMPATIBLE
    variables: {MKL_CBWR: COMPATIBLE}
    library: MKL
    summary: MKL's kernels for this processor are at fault.
    advice: use another version of MKL. Until then, that variable in the module avoids it.
    shows: [MKL]

# The first that fits is taken.
causes:
  - test: ^checks/test_blas.py::test_\w+_are_exact
    message: are wrong
    summary: BLAS gives wrong results.
    advice: rebuild or update that BLAS; the Python package need not be rebuilt.
    shows: &blas [BLAS, '(?!libc?blas\.)lib\w*(blas|blis|mkl_rt)']
  - test: ^checks/test_blas.py::test_\w+_fast
    message: times as long
    summary: BLAS is slow.
    advice: build against a tuned BLAS, and check that it uses the same OpenMP runtime as all else.
    shows: *blas
    link: https://github.com/easybuilders/easybuild-easyconfigs/issues/13531
  - message: "(?P<library>lib[\\w.+-]+): cannot open shared object file"
    summary: The library {library} is not found.
    advice: load the module that has it.
  - message: "(?P<file>[\\w.+-]+\\.so[\\d.]*): undefined symbol: (?P<symbol>\\w+)"
    summary: "{file} needs {symbol}, which no loaded library has."
    advice: load the libraries that it was built against, or rebuild it.
  - message: "numpy.dtype size changed|compiled using NumPy 1.x cannot be run|numpy.core.multiarray failed to import"
    summary: A package was compiled for another NumPy.
    advice: use the NumPy that it was built with, or rebuild it.
    shows: [numpy$]
  - message: "^ModuleNotFoundError: No module named '(?P<module>\\w+)'$"
    summary: The Python module {module} is missing.
    advice: load the module that has it, or name it under `needs` so that its tests are skipped.
  - message: "No such file or directory: '(?P<program>meson|ninja|cython|gcc|g\\+\\+|gfortran|cmake|pkg-config)'"
    summary: The tests need the program {program}, which is not on the path.
    advice: load its module too; in `eb` it is a build dependency.
  - message: "fixture '(?P<fixture>\\w+)' not found"
    summary: The tests need the fixture {fixture}, which nothing provides.
    advice: load the module with the pytest plugin that has it.
