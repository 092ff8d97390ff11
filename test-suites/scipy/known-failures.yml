# Tests that are too strict for healthy builds. EasyBuild's easyconfigs patch each of them.
known_failures:
  - test: sparse/linalg/_eigen/lobpcg/tests/test_lobpcg::test_failure_to_run_iterations
    reason: It expects a warning that only some processors give
    link: https://github.com/easybuilders/easybuild-easyconfigs/issues/17693
    when: {version: "<1.11"}
    flaky: true
  - test: linalg/tests/test_basic::TestVectorNorms::test_stable
    reason: It allows an exact result and a very inexact one, but not that of AOCL-BLAS, which lies between
    link: https://github.com/easybuilders/easybuild-easyconfigs/pull/26109
    flaky: true
  - test: sparse/linalg/_isolve/tests/test_iterative::test_x0_equals_Mb[*bicgstab*
    reason: This problem barely converges in single precision, and does not with MKL or NVPL
    link: https://github.com/easybuilders/easybuild-easyconfigs/issues/24764
    flaky: true
  - &on_arm
    test: spatial/tests/test_distance::test_pdist_correlation_iris*
    reason: Its tolerance is too tight for the rounding of some Arm processors
    link: https://github.com/EESSI/software-layer/issues/318
    when: {arch: aarch64}
    flaky: true
  - {<<: *on_arm, test: "optimize/tests/test_linprog::TestLinprogIPSparse*::test_bug_6139"}
