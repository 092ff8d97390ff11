# The sum of the squares is 1000 * 1001 * 2001 / 6.
groups:
  - name: languages
    timeout: 2m
    commands:
      - sh "$TESTSTEP_LIST_DIR/../programs/compile.sh" "GCC's C compiler" 'gcc -fopenmp' sums.c '2 333833500 314159'
      - sh "$TESTSTEP_LIST_DIR/../programs/compile.sh" "GCC's C++ compiler" 'g++ -fopenmp' sums.c '2 333833500 314159'
      - sh "$TESTSTEP_LIST_DIR/../programs/compile.sh" "GCC's Fortran compiler" 'gfortran -fopenmp' sums.f90 '2 333833500 314159'
