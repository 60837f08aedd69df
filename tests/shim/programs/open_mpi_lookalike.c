/* Enough of Open MPI's symbols for the shim to know the family, for a libc that has no real MPI here. */
#define STUB(name) int name() { return 0; }

char ompi_mpi_comm_world, ompi_mpi_datatype_null;

STUB(MPI_Init) STUB(MPI_Barrier) STUB(MPI_Finalize)
STUB(PMPI_Init) STUB(PMPI_Comm_rank) STUB(PMPI_Comm_size) STUB(PMPI_Comm_remote_size) STUB(PMPI_Comm_test_inter)
STUB(PMPI_Topo_test) STUB(PMPI_Cartdim_get) STUB(PMPI_Graph_neighbors_count) STUB(PMPI_Dist_graph_neighbors_count)
STUB(PMPI_Type_size_x) STUB(PMPI_Group_rank) STUB(PMPI_Group_size) STUB(PMPI_Group_free)
STUB(PMPI_Comm_f2c) STUB(PMPI_Type_f2c)

int run(void)
{
    return 42 + MPI_Init(0, 0) + MPI_Barrier(&ompi_mpi_comm_world) + MPI_Finalize();
}
