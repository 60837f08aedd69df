#include "collectives.h"

#include "messages.h"

/* A rank that only gives data, or takes it from one other, may return before the rest have begun. */
static void narrow_collective(const struct library *mpi, const struct signature *signature, const word *arguments,
                              int rank, struct operation *operation)
{
    int root = signature->root < 0 ? ANYONE : int_argument(signature, arguments, signature->root), source = ANYONE;
    switch (signature->call) {
    case CALL_Bcast: case CALL_Scatter: case CALL_Scatterv: case CALL_Ibcast: case CALL_Iscatter: case CALL_Iscatterv:
        source = rank == root ? ANYONE : root;
        break;
    case CALL_Scan: case CALL_Exscan: case CALL_Iscan: case CALL_Iexscan:
        source = rank > 0 ? rank - 1 : ANYONE;
        break;
    default:
        if (signature->root < 0 || rank == root)
            return;
    }
    uint64_t bytes = bytes_of(mpi, signature, arguments);
    operation->waits = waits_with(mpi, bytes);
    operation->peer = bytes ? source : ANYONE;
}

struct operation collective_begin(const struct library *mpi, const struct signature *signature, const word *arguments)
{
    struct communicator *communicator = communicator_at(mpi, signature, arguments, signature->comm);
    if (!communicator)
        return UNKNOWN;
    uint32_t number = ++communicator->collectives;
    uint32_t root = signature->root < 0 ? 0 : int_argument(signature, arguments, signature->root) + 1;
    communicator->recent[number % RECENT_COLLECTIVES] = signature->call | root << 10;
    if (signature->roles[signature->comm] != 'c' || !signature->posts)
        return UNKNOWN;
    struct operation operation = {.kind = COLLECTING, .peer = ANYONE, .tag = number, .communicator = communicator->id};
    narrow_collective(mpi, signature, arguments, traffic->ranks[communicator - traffic->communicators], &operation);
    return operation;
}
