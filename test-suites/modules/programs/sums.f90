! Prints the number of threads, the sum of the squares up to 1000, and 100000 times pi.
program sums
  implicit none
  character(4) :: text = "1000"
  integer :: i, n, threads, squares
  double precision :: area
  read (text, *) n
  threads = 0
  squares = 0
  area = 0
  !$omp parallel num_threads(2) reduction(+:threads)
  threads = threads + 1
  !$omp end parallel
  !$omp parallel do num_threads(2) schedule(dynamic, 7) reduction(+:squares, area)
  do i = 1, n
    squares = squares + i * i
    area = area + 4 / (1 + ((i - 0.5d0) / n)**2) / n
  end do
  print "(i0, 1x, i0, 1x, i0)", threads, squares, floor(area * 100000)
end program
