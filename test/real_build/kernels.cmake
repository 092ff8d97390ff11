# A third of the kernels are for AVX-512. A processor without it would never run them, so it need not compile them.
file(READ /proc/cpuinfo processor)
if(NOT processor MATCHES "avx512f" AND "$ENV{FULL_OPTIMISATION}" STREQUAL "")
  foreach(attempt 1 2 3)
    set(CXX_HAS_AVX512_${attempt} "" CACHE INTERNAL "FindAVX.cmake takes this for a test that has failed")
  endforeach()
endif()
