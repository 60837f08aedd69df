#include "operations.h"

static const struct operation unknown = {.kind = UNKNOWN_OPERATION};

void operations_start(const struct library *mpi, int threads_before, int threads_after)
{
    int level = INT32_MAX;
    mpi->Query_thread(&level);
    traffic->safe_threads = level <= mpi->funneled ? INT32_MAX : threads_before == 1 ? threads_after : 0;
    communicator_add(mpi, mpi->world, NULL);
    traffic->version = TRAFFIC_VERSION;
}

ALWAYS_INLINE struct communicator *communicator_at(const struct library *mpi, const struct signature *signature,
                                                   const word *arguments, int position)
{
    return communicator_of(handle_argument(mpi, mpi->Comm_f2c, signature->form, arguments[position]));
}

/* `position` is that of the peer, which its tag follows. */
ALWAYS_INLINE struct operation message(const struct library *mpi, const struct signature *signature,
                                       const word *arguments, int position, enum operation_kind kind)
{
    int rank = int_argument(signature, arguments, position), tag = int_argument(signature, arguments, position + 1);
    if (rank == mpi->no_rank)
        return (struct operation){NO_OPERATION};
    const struct communicator *communicator = communicator_at(mpi, signature, arguments, signature->message_comm);
    if (UNLIKELY(!communicator))
        return unknown;
    if (kind != SENDING && tag < 0) /* the families differ in MPI_ANY_TAG */
        tag = ANY_TAG;
    if (rank == mpi->any_source && kind != SENDING)
        return (struct operation){kind, ANYONE, tag, communicator->id};
    const struct channel *channel = channel_to(mpi, communicator, rank);
    return channel ? (struct operation){kind, channel->peer_plus_1 - 1, tag, communicator->id} : unknown;
}

ALWAYS_INLINE struct channel *channel_of(struct operation operation)
{
    struct channel *first = &traffic->channels[hash_mix(0, operation.peer) % CHANNEL_SLOTS];
    return first->peer_plus_1 == (uint32_t)operation.peer + 1 ? first : channel_of_peer(operation.peer);
}

ALWAYS_INLINE void post(struct operation operation)
{
    if (operation.kind != SENDING && operation.kind != RECEIVING)
        return;
    if (operation.peer == ANYONE) {
        traffic->received_from_anyone++;
        return;
    }
    struct channel *channel = channel_of(operation);
    uint64_t envelope = ((uint64_t)operation.communicator << 32) + (uint32_t)operation.tag;
    uint64_t hash = hash_mix(0, hash_mix(1, envelope)); /* so that tags 1 and 3 do not add up to twice tag 2 */
    if (operation.kind == SENDING) {
        channel->sent++;
        channel->sent_sum += hash;
        channel->last_sent = envelope;
    } else {
        channel->received++;
        channel->received_sum += hash;
        channel->any_tags |= operation.tag == ANY_TAG;
    }
}

static struct operation collective(const struct library *mpi, const struct signature *signature, const word *arguments)
{
    struct communicator *communicator = communicator_at(mpi, signature, arguments, signature->comm);
    if (!communicator)
        return unknown;
    uint32_t number = ++communicator->collectives;
    uint32_t root = signature->root < 0 ? 0 : int_argument(signature, arguments, signature->root) + 1;
    communicator->recent[number % RECENT_COLLECTIVES] = signature->call | root << 10;
    bool waits_for_all = signature->roles[signature->comm] == 'c';
    return waits_for_all ? (struct operation){COLLECTING, ANYONE, number, communicator->id} : unknown;
}

/* 0 for the null request. Fortran's handles are kept as they are, since converting each would cost a call. */
ALWAYS_INLINE uint64_t request_handle(const struct library *mpi, const struct signature *signature, word array, int i)
{
    if (!mpi->int_handles && !(signature->form & FORTRAN))
        return ((const word *)array)[i] == mpi->null_request ? 0 : ((const word *)array)[i];
    uint32_t handle = ((const uint32_t *)array)[signature->form & WIDE_INTEGERS ? 2 * i : i];
    return is_null_request(mpi, handle) ? 0 : handle;
}

/* A request keeps its row until another takes it. So nothing is deleted, and a rare one is unknown. */
ALWAYS_INLINE struct request *request_row(uint64_t handle)
{
    return &traffic->requests[hash_mix(0, handle) % REQUEST_SLOTS];
}

static void take_requests(const struct library *mpi, const struct signature *signature, const word *arguments)
{
    int position = signature->requests;
    word array = arguments[position];
    int count = !array ? 0 : position == 0 ? 1 : int_argument(signature, arguments, 0);
    if (signature->roles[position] == 'b') {
        for (int i = 0; i < count; i++) {
            uint64_t handle = request_handle(mpi, signature, array, i);
            if (request_row(handle)->handle == handle)
                post(request_row(handle)->operation);
            else
                traffic_mark(UNCOUNTED);
        }
        return;
    }
    for (int i = 0; i < count && i < MAX_AWAITED; i++)
        traffic->awaited[i] = request_handle(mpi, signature, array, i);
    traffic->request_count = count > 0 ? count : 0;
    traffic->awaits = signature->roles[position] == 'a' ? AWAITS_ANY : AWAITS_ALL;
}

void operations_enter(const struct library *mpi, const struct signature *signature, const word *arguments)
{
    struct operation first = {NO_OPERATION}, second = {NO_OPERATION};
    traffic->request_count = 0;
    traffic->awaits = AWAITS_ALL;
    if (signature->message_comm >= 0) {
        if (signature->destination >= 0)
            first = message(mpi, signature, arguments, signature->destination, SENDING);
        if (signature->source >= 0)
            second = message(mpi, signature, arguments, signature->source,
                             signature->roles[signature->source] == 'p' ? PROBING : RECEIVING);
        if (signature->posts) {
            post(first);
            post(second);
        }
    } else if (signature->requests >= 0) {
        take_requests(mpi, signature, arguments);
    } else if (signature->comm >= 0) {
        first = collective(mpi, signature, arguments);
    } else {
        first = unknown;
        if (signature->call == CALL_Cancel)
            traffic_mark(UNCOUNTED);
        if (signature->roles[0] == 'x' && arguments[0])
            communicator_forget(handle_behind(mpi, signature->form, arguments[0]));
    }
    traffic->blocking[0] = first;
    traffic->blocking[1] = second;
}

void operations_leave(const struct library *mpi, const struct signature *signature, const word *arguments)
{
    struct operation first = traffic->blocking[0], second = traffic->blocking[1];
    if (signature->new_request >= 0) {
        uint64_t handle = request_handle(mpi, signature, arguments[signature->new_request], 0);
        bool persistent_collective = first.kind == COLLECTING && !signature->posts;
        struct operation operation = (first.kind && second.kind) || persistent_collective ? unknown
                                     : first.kind                                         ? first
                                                                                          : second;
        *request_row(handle) = (struct request){handle, operation};
    }
    if (signature->new_comm >= 0) {
        word handle = handle_behind(mpi, signature->form, arguments[signature->new_comm]);
        communicator_forget(handle);
        const struct communicator *parent =
            signature->comm < 0 ? NULL : communicator_at(mpi, signature, arguments, signature->comm);
        if (parent)
            communicator_add(mpi, handle, parent);
    }
    if (signature->call == CALL_Improbe && *(const int *)arguments[signature->flag])
        post(second);
}

static void book(struct operation operation, int64_t nanoseconds, struct channel **booked, int *count)
{
    if (operation.kind < SENDING || operation.peer == ANYONE)
        return;
    struct channel *channel = channel_of(operation);
    for (int i = 0; i < *count; i++)
        if (booked[i] == channel)
            return;
    (booked[(*count)++] = channel)->waited_ns += nanoseconds;
}

void operations_waited(int64_t nanoseconds)
{
    struct channel *booked[2 + MAX_AWAITED];
    int count = 0;
    book(traffic->blocking[0], nanoseconds, booked, &count);
    book(traffic->blocking[1], nanoseconds, booked, &count);
    for (uint32_t i = 0; i < traffic->request_count && i < MAX_AWAITED; i++)
        if (traffic->awaited[i] && request_row(traffic->awaited[i])->handle == traffic->awaited[i])
            book(request_row(traffic->awaited[i])->operation, nanoseconds, booked, &count);
}
