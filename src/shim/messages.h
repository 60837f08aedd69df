/* Describes a send or a receive, and counts it on its channel. Every such call does that, so it is all inline. */
#pragma once
#include "communicators.h"
#include "held.h"
#include "payload.h"

/* With its default settings, every MPI that we know buffers a message below the first size, and most buffer none above
 * the second. */
enum { ALWAYS_BUFFERED_BYTES = 4000, NEVER_BUFFERED_BYTES = 256 * 1024 };

ALWAYS_INLINE uint64_t bytes_of(const struct library *mpi, const struct signature *signature, const word *arguments)
{
    static struct known_type types[2]; /* C and Fortran have different handles */
    return payload_bytes(mpi, signature, arguments, &types[signature->form & FORTRAN]);
}

ALWAYS_INLINE enum waits waits_with(const struct library *mpi, uint64_t bytes)
{
    if (bytes <= NEVER_BUFFERED_BYTES)
        return bytes <= ALWAYS_BUFFERED_BYTES ? NEED_NOT_WAIT : WAITS_IF_UNBUFFERED;
    return mpi->buffers_any_size ? NEED_NOT_WAIT : WAITS_ALWAYS;
}

ALWAYS_INLINE enum waits send_waits(const struct library *mpi, const struct signature *signature, const word *arguments)
{
    switch (signature->call) {
    case CALL_Ssend: case CALL_Issend: case CALL_Ssend_init:
        return WAITS_ALWAYS;
    case CALL_Bsend: case CALL_Ibsend: case CALL_Bsend_init:
        return NEED_NOT_WAIT;
    case CALL_Send_init: case CALL_Rsend_init: { /* they move nothing themselves, so the table gives them no payload */
        struct signature started = *signature;
        started.count = 1;
        started.type = 2;
        return waits_with(mpi, bytes_of(mpi, &started, arguments));
    }
    default:
        return waits_with(mpi, bytes_of(mpi, signature, arguments));
    }
}

/* `position` is that of the peer, which its tag follows. */
ALWAYS_INLINE struct operation message(const struct library *mpi, const struct signature *signature,
                                       const word *arguments, int position, enum operation_kind kind)
{
    int rank = int_argument(signature, arguments, position), tag = int_argument(signature, arguments, position + 1);
    if (rank == mpi->no_rank)
        return (struct operation){.kind = NO_OPERATION};
    const struct communicator *communicator = communicator_at(mpi, signature, arguments, signature->message_comm);
    if (UNLIKELY(!communicator))
        return UNKNOWN;
    if (kind != SENDING && tag < 0) /* the families differ in MPI_ANY_TAG */
        tag = ANY_TAG;
    if (rank == mpi->any_source && kind != SENDING)
        return (struct operation){.kind = kind, .peer = ANYONE, .tag = tag, .communicator = communicator->id};
    const struct channel *channel = channel_to(mpi, communicator, rank);
    if (!channel)
        return UNKNOWN;
    enum waits waits = kind == SENDING ? send_waits(mpi, signature, arguments) : WAITS_ALWAYS;
    return (struct operation){kind, waits, 0, channel->peer_plus_1 - 1, tag, communicator->id};
}

ALWAYS_INLINE struct channel *channel_of(struct operation operation)
{
    struct channel *first = &traffic->channels[hash_mix(0, operation.peer) % CHANNEL_SLOTS];
    return first->peer_plus_1 == (uint32_t)operation.peer + 1 ? first : channel_of_peer(operation.peer);
}

ALWAYS_INLINE uint64_t envelope_of(struct operation operation)
{
    return ((uint64_t)operation.communicator << 32) + (uint32_t)operation.tag;
}

ALWAYS_INLINE uint64_t hash_of(struct operation operation)
{
    return hash_mix(0, hash_mix(1, envelope_of(operation))); /* so that tags 1 and 3 do not add up to twice tag 2 */
}

/* The count that gives a send or a receive its place in the order of matching. */
ALWAYS_INLINE uint32_t *counter_of(struct operation operation)
{
    return operation.kind == SENDING ? &traffic->sends[(hash_of(operation) + operation.peer) % SEND_COUNTERS]
                                     : &traffic->receives;
}

ALWAYS_INLINE void post(struct operation operation)
{
    if (operation.kind != SENDING && operation.kind != RECEIVING)
        return;
    uint64_t hash = hash_of(operation);
    ++*counter_of(operation);
    hold(HELD_MESSAGES, operation.kind == SENDING ? 1 : -1);
    if (operation.peer == ANYONE) {
        traffic->received_from_anyone++;
        traffic->from_anyone_sum += hash;
        return;
    }
    struct channel *channel = channel_of(operation);
    traffic->checks[channel - traffic->channels][operation.kind == RECEIVING] += hash * hash >> 32;
    if (operation.kind == SENDING) {
        channel->several_communicators |= channel->last_sent && channel->last_sent >> 32 != operation.communicator;
        channel->sent++;
        channel->sent_sum += hash;
        channel->last_sent = envelope_of(operation);
    } else {
        channel->received++;
        channel->received_sum += hash;
        channel->any_tags |= operation.tag == ANY_TAG;
    }
}
