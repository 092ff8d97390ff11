format: 1
exclude: ["*large*"]
min_tests: {pytorch: 1}
groups:
  - name: first
    tests: [test_a]
    when: {version: ">=2.3", arch: [x86_64, aarch64], accelerator: none}
    timeout: 2m
    required: true
    threads: 2
  - name: gpu
    tests: [test_a::test_passed]
    needs: {gpus: 2, cpus: 1, memory: 1G, modules: [json]}
    exclusive: gpu
  - name: site
    commands: ["true"]
known_failures:
  - test: test_a::test_known
    reason: An example
    link: https://example.org
    flaky: true
