name: MPI
aliases: [OpenMPI, MPICH, impi]
