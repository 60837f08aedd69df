! The same messages as pending.c, in fewer ways, through mpif.h or `use mpi_f08` (-DUSE_F08).
#ifdef USE_F08
#define IERROR
#else
#define IERROR , ierror
#endif
program pending
#ifdef USE_F08
  use mpi_f08
  implicit none
  type(MPI_Comm) :: reversed, gone
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: status
#else
  implicit none
  include 'mpif.h'
  integer :: reversed, gone, requests(2), status(MPI_STATUS_SIZE)
#endif
  integer :: rank, round, which, value, ierror
  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank IERROR)
  call MPI_Comm_dup(MPI_COMM_WORLD, gone IERROR)
  call MPI_Comm_free(gone IERROR)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed IERROR)
  do round = 1, 5
    call MPI_Sendrecv(rank, 1, MPI_INTEGER, rank, round, value, 1, MPI_INTEGER, rank, round, reversed, status IERROR)
  end do
  call MPI_Bcast(value, 1, MPI_INTEGER, 1, reversed IERROR)
  requests(1) = MPI_REQUEST_NULL
  call MPI_Irecv(value, 1, MPI_INTEGER, rank, 4, reversed, requests(2) IERROR)
  call MPI_Waitany(2, requests, which, status IERROR)
end program
