/* On two ranks. Without an argument it never calls MPI_Init; with one, it has the world and a second session too. */
#include <mpi.h>
#include <stddef.h>

int main(int argc, char **argv)
{
    int values[3] = {0};
    MPI_Session session, second;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    if (argc > 1) {
        MPI_Init(NULL, NULL);
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &second);
        MPI_Session_finalize(&second);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Barrier(comm);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, values, (int[]){1, 2}, (int[]){0, 1}, MPI_INT, comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    if (argc > 1)
        MPI_Finalize();
    MPI_Session_finalize(&session);
}
