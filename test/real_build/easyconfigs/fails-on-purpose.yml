include: [basic.yml]
groups:
  - name: on-purpose
    commands: ["false"]
