/* Prints the number of ranks, the sum of their numbers from 1, and how many elements of large messages are wrong. */
#include <mpi.h>
#include <stdio.h>

/* Large messages take another protocol than small ones. */
#define COUNT 200000

static double sent[COUNT], received[COUNT];

int main(int argc, char **argv)
{
    int i, rank, size, before, own[2] = {0, 0}, total[2] = {0, 0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    before = (rank + size - 1) % size;
    for (i = 0; i < COUNT; i++)
        sent[i] = i + rank;
    MPI_Sendrecv(sent, COUNT, MPI_DOUBLE, (rank + 1) % size, 0, received, COUNT, MPI_DOUBLE, before, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (i = 0; i < COUNT; i++)
        own[1] += received[i] != i + before;
    MPI_Allreduce(sent, received, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (i = 0; i < COUNT; i++)
        own[1] += received[i] != size * i + size * (size - 1) / 2;
    own[0] = rank + 1;
    MPI_Reduce(own, total, 2, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d %d %d\n", size, total[0], total[1]);
    MPI_Finalize();
    return 0;
}
