groups:
  - name: files
    timeout: 2m
    commands:
      - sh "$TESTSTEP_LIST_DIR/../programs/python.sh" hdf5.py "$EBROOTHDF5"
