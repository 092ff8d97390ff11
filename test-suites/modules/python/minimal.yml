groups:
  - name: standard-modules
    timeout: 2m
    commands:
      - |-
        "$(command -v "$EBROOTPYTHON/bin/python" || command -v python3)" -B -s "$TESTSTEP_LIST_DIR/../programs/standard_modules.py"
