! The same messages as pending.c, in fewer ways.
program pending
  use mpi_f08
  implicit none
  integer :: rank, round, which, value
  type(MPI_Comm) :: reversed, gone
  type(MPI_Request) :: requests(2)
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_dup(MPI_COMM_WORLD, gone)
  call MPI_Comm_free(gone)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed)
  do round = 1, 5
    call MPI_Sendrecv(rank, 1, MPI_INTEGER, rank, round, value, 1, MPI_INTEGER, rank, round, reversed, MPI_STATUS_IGNORE)
  end do
  call MPI_Bcast(value, 1, MPI_INTEGER, 1, reversed)
  requests(1) = MPI_REQUEST_NULL
  call MPI_Irecv(value, 1, MPI_INTEGER, rank, 4, reversed, requests(2))
  call MPI_Waitany(2, requests, which, MPI_STATUS_IGNORE)
end program
