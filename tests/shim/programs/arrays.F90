! A call with an array of counts, on two ranks. Prints the bytes that it gathered.
program arrays
  implicit none
  include 'mpif.h'
  integer :: rank, ierror, mine(2), gathered(3)
  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  mine = rank + 1
  call MPI_Allgatherv(mine, rank + 1, MPI_INTEGER, gathered, [1, 2], [0, 1], MPI_INTEGER, MPI_COMM_WORLD, ierror)
  if (rank == 0) print '(i0, 3(1x, i0))', gathered, sizeof(gathered)
  call MPI_Finalize(ierror)
end program
