format: 1
include: [structure.yml]
min_tests: {checks: 10}
groups:
  - name: numpy
    required: true
    tests:
      - checks/test_numpy
