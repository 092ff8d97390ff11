format: 1
include: [minimal.yml]
min_tests: {checks: 10, pytorch: 5}
groups:
  - name: upstream-complex
    needs: {modules: [numpy]}
    tests:
      - test_complex
