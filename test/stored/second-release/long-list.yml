groups:
- {name: a, tests: [test_a], required: true}
- {name: b, tests: [test_b]}
- {name: c, tests: [test_c]}
- {name: site, commands: ['true', 'echo no licence && false']}
known_failures:
- {test: 'test_c::test_known', reason: An example, link: 'https://example.org'}
