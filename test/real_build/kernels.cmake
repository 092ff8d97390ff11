# A third of the kernels are the AVX-512 variants. Without them PyTorch takes the AVX2 ones, and compiles much sooner.
if("$ENV{FULL_OPTIMISATION}" STREQUAL "")
  foreach(attempt 1 2 3)
    set(CXX_HAS_AVX512_${attempt} "" CACHE INTERNAL "FindAVX.cmake takes this for a test that has failed")
  endforeach()
endif()
