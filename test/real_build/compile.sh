#!/bin/sh
# CMake's compiler launcher. The numerical kernels get EasyBuild's flags as they are. All else is compiled without
# optimisation. That and precompiled headers save hours on two cores. FULL_OPTIMISATION=1 does without both.
for source; do :; done
[ -z "$FULL_OPTIMISATION" ] || exec ccache "$@"
case $source in
    *.DEFAULT.cpp | *.AVX2.cpp) export CCACHE_PREFIX=/site/with_header.py ;;
    */native/cpu/* | */cpu/kernels/* | */qnnpack/* | */perfkernels/* | */BlasKernel.cpp | */CPUBlas.cpp) ;;
    */torch/csrc/*.cpp | */aten/src/*.cpp) CCACHE_PREFIX=/site/with_header.py exec ccache "$@" -O0 ;;
    *) exec ccache "$@" -O0 ;;
esac
exec ccache "$@"
