groups:
  - name: transforms
    timeout: 2m
    commands:
      - sh "$TESTSTEP_LIST_DIR/../programs/python.sh" fftw.py "$EBROOTFFTW"
