# Is the installation put together properly? Takes a few seconds and needs no build tools, so that eb can
# repeat it with the final module loaded.
format: 1
min_tests: {checks: 10}
groups:
  - name: structure
    required: true
    timeout: 3m
    tests:
      - checks/test_features
      - checks/test_libraries
      - checks/test_interpreter
      - checks/test_cuda_build
known_failures:
  - test: checks/test_*::*complex_dot*
    reason: >-
      A real defect of conda-forge's 2.1 builds, which call OpenBLAS's complex dot products with the wrong calling
      convention and get zero
    link: https://github.com/pytorch/pytorch/issues/99868
    when: {version: "<2.2"}
    flaky: true  # other builds of 2.1 pass
