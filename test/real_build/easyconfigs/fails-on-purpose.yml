include: [site.yml]
groups:
  - name: on-purpose
    commands: ["false"]
