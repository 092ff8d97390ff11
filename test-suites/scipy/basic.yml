# The parts of SciPy that are mostly compiled code, without their slow tests.
include: [minimal.yml]
min_tests: {scipy: 10000}
groups:
  - name: linalg
    timeout: 5m
    tests: [linalg/, sparse/linalg/]
    # It compiles an extension.
    exclude: ["*/test_extending"]
  - name: compiled
    timeout: 5m
    tests: [special/, fft/, integrate/, interpolate/, cluster/, sparse/csgraph/]
    exclude: ["*/test_extending"]
