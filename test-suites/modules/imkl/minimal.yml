groups:
  - name: one-thread
    threads: 1
    timeout: 2m
    commands: &commands
      - sh "$TESTSTEP_LIST_DIR/../programs/python.sh" blas.py mkl "$MKLROOT" "$EBROOTIMKL"
  - {name: threads, needs: {cpus: 2}, threads: 2, timeout: 2m, commands: *commands}
