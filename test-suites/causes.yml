# What is known about the ways in which any software breaks. docs/causes.md describes the keys.
optional: [numpy, setuptools]
variables: (MKL|OPENBLAS|BLIS|OMP|GOMP|KMP|MALLOC)_(?!NUM_THREADS|HOME|ROOT|LIB|INC).*|FLEXIBLAS(_CONFIG)?|NPY_.*|GLIBC_TUNABLES
parts:
  BLAS: [cblas_dgemm, dgemm_, scipy_cblas_dgemm64_, cblas_dgemm64_, scipy_dgemm_]
  LAPACK: [dgetrf_, scipy_dgetrf_64_, dgetrf_64_, scipy_dgetrf_]
  MKL: [MKL_Get_Max_Threads, mkl_serv_get_max_threads]
dispatchers:
  libflexiblas(64)?\.: libflexiblas_(fallback|netlib)
rivals:
  OpenMP runtimes: lib(gomp|omp|iomp5|nvomp)(?=[-.])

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
    shows: [BLAS]
  - change: with MKL_CBWR=COMPATIBLE
    variables: {MKL_CBWR: COMPATIBLE}
    library: MKL
    summary: MKL's kernels for this processor are at fault.
    advice: use another version of MKL. Until then, that variable in the module avoids it.
    shows: [MKL]
  - change: on one thread
    variables: {
      OMP_NUM_THREADS: "1", MKL_NUM_THREADS: "1", OPENBLAS_NUM_THREADS: "1", BLIS_NUM_THREADS: "1",
      FLEXIBLAS_NUM_THREADS: "1", TESTSTEP_TRYING_ONE_THREAD: "1"}
    library: BLAS
    not_for: _fast
    summary: It goes wrong only when BLAS or OpenMP runs on several threads.
    advice: check that one OpenMP runtime is loaded, and that BLAS is built for it. If so, update that BLAS.
    shows: [BLAS, OpenMP runtimes]

# The first that fits is taken.
causes:
  # The programs in modules/programs/ name the fault themselves.
  - test: ^commands/
    message: '\A(?![\s\S]*(?:cannot open shared object|undefined symbol|Illegal instruction))[\s\S]*^FAULT: (?P<fault>.+)$'
    summary: "{fault}"
    advice: install that software again.
  - test: ^checks/test_blas.py::test_\w+_are_exact
    message: are wrong
    summary: BLAS gives wrong results.
    advice: rebuild or update that BLAS; the Python package need not be rebuilt.
    shows: &blas [BLAS, '(?!libc?blas\.|libflexiblas)lib\w*(blas|blis|mkl_rt)']
  - test: ^checks/test_blas.py::test_\w+_fast
    message: times as long
    summary: BLAS is slow.
    advice: build against a tuned BLAS, and check that it uses the same OpenMP runtime as all else.
    shows: *blas
    link: https://github.com/easybuilders/easybuild-easyconfigs/issues/13531
  - message: '(?P<library>[\w+.-]+\.so[\d.]*): cannot enable executable stack'
    summary: "{library} asks for an executable stack, which glibc refuses from 2.41 on."
    advice: link it with -z noexecstack, or run patchelf --clear-execstack on it.
    link: https://github.com/conda-forge/pytorch-cpu-feedstock/issues/350
  - message: 'libc\.so\.6: version `(?P<version>GLIBC_[\d.]+)'' not found'
    summary: "The system's C library is too old: it lacks {version}."
    advice: build the software on this system, or use a binary for an older one.
  - message: '(?P<library>lib[\w+-]+)\.so[\d.]*: version `(?P<version>[\w.]+)'' not found'
    summary: "{library} is too old: it lacks {version}."
    advice: load the compiler's module, or whichever has the newer {library}, in front of this one.
    shows: ['{library}\.so']
  - message: '(?P<file>[\w+.-]+): undefined symbol: (?P<symbol>\w+)'
    summary: "{file} needs {symbol}, which no loaded library has."
    advice: load the libraries that it was built against, or rebuild it.
    shows: ['{file}']
  - message: '(?P<library>[\w+.-]+\.so[\w.]*): cannot open shared object file'
    summary: The library {library} is not found.
    advice: load the module that has it, or add that to the easyconfig's dependencies.
  - message: '(?P<library>[\w+.-]+\.so[\d.]*): (?P<damage>file too short|invalid ELF header|wrong ELF class)'
    summary: "{library} cannot be loaded: {damage}."
    advice: restore that file, or install its software again.
  - message: '(?P<library>[\w+.-]+\.so[\d.]*): cannot allocate memory in static TLS block'
    summary: "{library} is loaded too late to get its thread-local storage."
    advice: import it earlier, or name it in LD_PRELOAD.
    shows: ['{library}']
  - message: '(?P<interpreter>/\S+): bad interpreter'
    summary: The interpreter {interpreter} is not found.
    advice: install it, or correct the first line of the script.
  - message: '(?P<program>[^\s:]+): cannot execute: required file not found'
    summary: "{program} cannot start, because its interpreter or dynamic loader is not found."
    advice: look at the first line of that script, or rebuild that program on this system.
  - test: ^commands/
    message: '\Athe process exited with code 127$[\s\S]*: (?P<program>[^\s:]+): (command not found|No such file or directory)$'
    summary: The program {program} is not found.
    advice: load the module that has it, or correct the command.
  - test: ^commands/
    message: '\Athe process exited with code 126$[\s\S]*: (?P<program>[^\s:]+): (?P<why>Permission denied|cannot execute binary file)'
    summary: "{program} cannot be run: {why}."
    advice: check its permissions, the mount options of its folder, and that it is for this processor.
  - message: 'killed by SIGILL|\Athe process exited with code 132$'
    summary: The software uses an instruction that this processor lacks.
    advice: build it and its libraries on this kind of node, or for an older one with --optarch.
  - message: 'NumPy was built with baseline optimizations|Intel MKL ERROR: CPU \d+ is not supported'
    summary: NumPy or its BLAS was built for instructions that this processor lacks.
    advice: build it on this kind of node, or for an older one with --optarch.
    shows: [numpy$]
  - message: >-
      numpy\.\w+ size changed|compiled using NumPy 1.x cannot be run|numpy\._?core\.\w+ failed to import|_ARRAY_API not found|module compiled against A[BP]I version
    summary: A package was compiled for another NumPy.
    advice: use the NumPy that it was built with, or rebuild it.
    shows: [numpy$]
    misfit: numpy
  - message: "(No module named|cannot import name '\\w+' from) '(pkg_resources|distutils|setuptools)"
    summary: The code needs something that this setuptools lacks, or there is none.
    advice: load the setuptools of the time of that package's release.
    shows: [setuptools$]
    misfit: setuptools
  - message: 'Descriptors cannot (not )?be created directly|Detected (mismatched|incompatible) Protobuf'
    summary: The installed protobuf does not fit the code that another version has generated.
    advice: install the protobuf that the package in the traceback was made for, or a newer release of that package.
  - message: "its pybind11 does not fit (?P<subject>\\w+)'s"
    summary: The installed pybind11 is not the one that {subject} was compiled with, so extensions cannot use its classes.
    advice: load the pybind11 that {subject} was built with, or rebuild {subject}.
    shows: [pybind11$]
  - message: 'module was compiled for Python (?P<version>\d\.\d+)'
    summary: A module was compiled for Python {version}, and this is another Python.
    advice: load that Python, or rebuild the module.
  - message: "No module named '(?P<module>_(bz2|ctypes|curses|lzma|sqlite3|ssl|tkinter)|zlib)'"
    summary: This Python was built without its module {module}.
    advice: rebuild Python with the library and the headers that this module needs.
  - message: '(?P<library>[\w+.-]+\.so[\d.]*): (?P<why>failed to map segment|ELF load command address/offset not \S+( aligned)?)'
    summary: "{library} cannot be mapped into memory: {why}."
    advice: check `ulimit -v`, that its folder is not mounted noexec, and that strip or patchelf has not damaged it.
  - message: 'MKL FATAL ERROR: (Cannot|cannot) load (?P<library>lib\w+)'
    summary: MKL cannot load its part {library}.
    advice: load one complete MKL, and link the software with libmkl_rt.
    shows: [libmkl_]
  - message: 'MKL_THREADING_LAYER=\w+ is incompatible with (?P<library>lib\w+)'
    summary: MKL's threading layer does not fit the OpenMP runtime {library}.
    advice: set MKL_THREADING_LAYER=GNU in the module.
    shows: [MKL, &runtimes 'lib(gomp|omp|iomp5|nvomp)[-.]']
  - message: 'OMP: Error #15'
    summary: Two OpenMP runtimes are loaded.
    advice: rebuild the file that loads the second, against the compiler's runtime.
    shows: [*runtimes]
  - message: 'blas_thread_init: pthread_create failed|libgomp: Thread creation failed|OMP: Error #34'
    summary: BLAS or OpenMP cannot start its threads.
    advice: raise `ulimit -u` and `ulimit -v`, or set OMP_NUM_THREADS and OPENBLAS_NUM_THREADS to fewer threads.
    shows: [BLAS]
  - message: 'tried to allocate too many memory regions|precompiled NUM_THREADS exceeded'
    summary: OpenBLAS was built for fewer threads than call it.
    advice: rebuild OpenBLAS with a larger NUM_THREADS.
    shows: [BLAS]
  - message: 'fails to pass (a sanity check|simple sanity checks)'
    summary: BLAS gives a wrong result in the check that NumPy makes at its import.
    advice: load the BLAS that NumPy was built against, with the same size of integers.
    shows: *blas
  - message: "^(E +)?ModuleNotFoundError: No module named '(?P<module>\\w+)'$"
    summary: The Python module {module} is missing.
    advice: load the module that has it, or name it under `needs` so that its tests are skipped.
  - message: "No such file or directory: '(?P<program>meson|ninja|cython|gcc|g\\+\\+|gfortran|cmake|pkg-config)'"
    summary: The tests need the program {program}, which is not on the path.
    advice: load its module too; in `eb` it is a build dependency.
  - message: "fixture '(?P<fixture>\\w+)' not found"
    summary: The tests need the fixture {fixture}, which nothing provides.
    advice: load the module with the pytest plugin that has it.

  # These count only if neither an experiment nor other evidence explains the failure.
  - &likely
    is_likely: true
    message: '[Oo]n entry to +\w+ +parameter number +\d+ had an illegal|Parameter \d+ was incorrect on entry'
    summary: BLAS or LAPACK refuses its arguments, as one with another size of integers or another interface does.
    advice: load the BLAS and LAPACK that the package was built against. Do not mix LP64 and ILP64.
    shows: [BLAS, LAPACK, MKL_INTERFACE_LAYER]
  - <<: *likely
    test: '^checks/test_(blas|lapack|solvers|linalg)\.py|^checks/test_shapes\.py::test_(products|systems|rectangles|eigenvalues)|^linalg/tests/'
    message: killed by SIG(SEGV|BUS|ABRT|FPE)
    summary: BLAS or LAPACK crashes.
    advice: load the one that the package was built against, with the same size of integers. If it is that one, update it.
  - <<: *likely
    test: '^checks/test_(lapack|solvers)\.py|^checks/test_shapes\.py::test_(systems|rectangles|eigenvalues|products\w*\[(?!.*(int|float16)))'
    message: 'elements are wrong|Not equal to tolerance|LinAlgError'
    summary: BLAS or LAPACK gives wrong results.
    advice: load the one that the package was built against, with the same size of integers. If it is that one, update it.
  - is_likely: true
    test: '^checks/test_vector_code\.py|core/tests/test_umath(_accuracy)?\.py'
    message: 'elements are wrong|[Nn]ot (almost )?equal|ULP'
    summary: NumPy's vector code, or the C library's mathematics, gives wrong results.
    advice: rebuild NumPy with another compiler or fewer optimisations. NPY_DISABLE_CPU_FEATURES switches that code off.
    shows: [numpy$, libm\.]
  - is_likely: true
    message: '^This feature of (?P<subject>\w+) uses (?P<others>.+)\.$'
    summary: "{subject} does not work with {others}."
    advice: load a version of that package from the time of this {subject}'s release.
    shows: ['{subject}$']
  - is_likely: true
    message: 'these fail only in one process with (?P<subject>\w+): (?P<other>\w+)'
    summary: "{other} and {subject} fail when they are in one process."
    advice: build both against the same BLAS, OpenMP and C++ libraries.
    shows: ['{other}$', BLAS]
  - is_likely: true
    message: '(?P<other>\w+) is installed beside (?P<subject>\w+), but fails by itself'
    summary: "{other}, which {subject} can use, cannot be imported."
    advice: repair or remove {other}; {subject} itself need not be rebuilt.
    shows: ['{other}$']
