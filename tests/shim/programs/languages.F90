! The same calls as languages.c, through mpif.h, `use mpi` (-DUSE_MPI) or `use mpi_f08` (-DUSE_F08).
#ifdef USE_F08
#define HANDLE(kind) type(kind)
#define IERROR
#else
#define HANDLE(kind) integer
#define IERROR , ierror
#endif
program languages
#if defined(USE_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#else
  include 'mpif.h'
#endif
  integer :: rank, got, total, gathered(2), ierror, i
  integer, volatile :: shared
  logical :: flag
  integer(MPI_ADDRESS_KIND) :: address(1)
  integer(MPI_OFFSET_KIND) :: offset
  HANDLE(MPI_Datatype) :: absolute
  HANDLE(MPI_File) :: file

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank IERROR)
  do i = 1, 5
    call MPI_Sendrecv(rank, 1, MPI_INTEGER, 1 - rank, 0, got, 1, MPI_INTEGER, 1 - rank, 0, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE IERROR)
  end do
  total = rank + 10
  call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
  shared = 100 + rank
  call MPI_Get_address(shared, address(1) IERROR)
  call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute IERROR)
  call MPI_Type_commit(absolute IERROR)
  call MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, MPI_COMM_WORLD IERROR)
  gathered(rank + 1) = rank + 5
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, gathered, 1, MPI_INTEGER, MPI_COMM_WORLD IERROR)
  call MPI_Iprobe(MPI_ANY_SOURCE, 9, MPI_COMM_WORLD, flag, MPI_STATUS_IGNORE IERROR)
  call MPI_File_open(MPI_COMM_WORLD, 'written', MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, file IERROR)
  offset = 8 * rank
  call MPI_File_set_view(file, offset, MPI_INTEGER, MPI_INTEGER, 'native', MPI_INFO_NULL IERROR)
  call MPI_File_write(file, gathered, 2, MPI_INTEGER, MPI_STATUS_IGNORE IERROR)
  call MPI_File_close(file IERROR)
  call MPI_Barrier(MPI_COMM_WORLD IERROR)
  if (rank == 0) print '(i0, 4(1x, i0))', got, total, shared, gathered
#ifdef USE_F08
  call MPI_Finalize()
#else
  call MPI_Finalize(ierror)
#endif
end program
