groups:
- {name: a, tests: [test_a], required: true}
- {name: b, tests: [test_b]}
