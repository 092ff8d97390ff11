groups:
  - name: two-ranks
    timeout: 2m
    commands:
      # A batch job with one task gives Open MPI one slot, and containers run as root.
      - >-
        OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
        OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
        sh "$TESTSTEP_LIST_DIR/../programs/compile.sh" MPI mpicc ranks.c '2 3 0' mpirun -n 2
