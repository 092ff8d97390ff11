#!/bin/sh
# CMake's compiler launcher. The numerical kernels get EasyBuild's flags as they are. All else is compiled without
# optimisation and with a precompiled header, which saves hours on two cores. FULL_OPTIMISATION=1 treats all alike.
for source; do :; done
[ -z "$FULL_OPTIMISATION" ] || exec ccache "$@"
case $source in
    */native/cpu/* | */cpu/kernels/* | */qnnpack/* | */perfkernels/* | */BlasKernel.cpp | */CPUBlas.cpp) ;;
    */torch/csrc/*.cpp | */aten/src/*.cpp) CCACHE_PREFIX=/site/with_header.py exec ccache "$@" -O0 ;;
    *) exec ccache "$@" -O0 ;;
esac
exec ccache "$@"
