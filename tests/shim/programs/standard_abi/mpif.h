! What the test programs need of the standard ABI. Intel MPI has its Fortran bindings, but no header for gfortran.
integer, parameter :: MPI_COMM_WORLD = int(z'101'), MPI_REQUEST_NULL = int(z'180'), MPI_INTEGER = int(z'219')
integer, parameter :: MPI_STATUS_SIZE = 8
