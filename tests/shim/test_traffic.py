"""What the beacon says of a rank's messages, communicators and pending operations."""

import gzip
import os
import secrets
import time

import pytest

from rankwatch.detect.hangs.matching import Unmatched, unmatched
from rankwatch.records.traffic import ANY_TAG, ANYONE, WORLD, Action, Collective, Operation, Waits
from rankwatch.sources.beacon_layout import position_in
from rigs.beacons import positions_of
from rigs.jobs import background
from rigs.service import FIXTURES, wait_until

PENDING = {"c": ["pending.c"], "mpif.h": ["pending.F90"], "use_mpi_f08": ["pending.F90", "-DUSE_F08"]}


def waiting_ranks(name, call):
    ours = [at for at in positions_of(name) if at.call == call and 0 < len(at.traffic.operations) <= 3]
    time.sleep(0.2 * (len(ours) == 2))  # a beacon that is read while its rank writes it mixes two moments
    return len(ours) == 2 and ours == positions_of(name) and sorted(ours, key=lambda at: -min(at.traffic.channels))


@pytest.fixture
def waiting(mpi, build, environment):
    def waiting(source, *flags, call="MPI_Waitany"):
        """The traffic of ranks 0 and 1, once both wait."""
        name = f"w{secrets.token_hex(4)}"
        command = mpi.launch(build(mpi, source, "-w", *flags, name=name), bind="none")
        with background(command, env=environment()) as job:
            ranks = wait_until(lambda: waiting_ranks(name, call) or job.poll() is not None)
            assert job.returncode is None, "the program did not wait"
            return [at.traffic for at in ranks]

    return waiting


@pytest.mark.parametrize("language", PENDING)
def test_every_message_is_counted_between_ranks_of_the_world_and_the_awaited_one_is_known(waiting, language):
    first, second = waiting(*PENDING[language])
    (reversed_id,) = first.communicators.keys() - {WORLD}
    assert first.communicators == second.communicators
    assert first.communicators[reversed_id].recent == (Collective("MPI_Bcast", 1),)
    assert (first.counted, first.alone, first.awaits_any) == (True, True, True)
    assert (first.channels[1].sent, first.channels[1].received) == (5, 6)
    awaited = Operation(Action.RECEIVE, 1, 4, reversed_id)
    assert (first.operations, unmatched(1, second, 0, first)) == ((awaited,), Unmatched((awaited,), ()))


def test_wildcards_are_written_alike_whatever_the_mpi_calls_them(waiting):
    first, _ = waiting("wildcards.c")
    assert first.operations == (
        Operation(Action.RECEIVE, 1, ANY_TAG, WORLD),
        Operation(Action.RECEIVE, ANYONE, 3, WORLD),
    )
    assert (first.channels[1].any_tags, first.counted, first.alone) == (True, True, True)


def test_an_open_request_knows_how_many_like_it_came_later_and_completed_ones_are_forgotten(waiting):
    first, _ = waiting("requests.c")
    assert first.operations == (
        Operation(Action.RECEIVE, 1, 2, WORLD, later=1),
        Operation(Action.SEND, 1, 3, WORLD, Waits.ALWAYS, later=1),
    )
    assert (first.standing, first.unlisted) == ((Operation(Action.RECEIVE, 1, 2, WORLD),), 0)
    assert (first.counted, first.open_sends) == (True, True)


def test_a_large_send_is_said_to_wait_always_and_none_that_the_mpi_buffers(mpi, waiting):
    intel = mpi.folder and "I_MPI_ROOT" in os.environ  # it buffers any size
    for rank in waiting("buffered.c", call="MPI_Waitall"):
        buffered, large, _ = rank.operations
        assert buffered.waits is not Waits.ALWAYS
        assert large.waits is (Waits.NEED_NOT if intel else Waits.ALWAYS)


def test_counts_are_final_only_after_the_callbacks_of_finalize_and_doubtful_if_those_communicate(
    mpi, build, environment
):
    name = f"w{secrets.token_hex(4)}"
    with background(mpi.launch(build(mpi, "callbacks.c", name=name), bind="none"), env=environment()):
        wait_until(
            lambda: (
                {(at.traffic.counted, at.traffic.finished) for at in positions_of(name) if at.traffic}
                == {(False, False), (True, True)}
            )
        )


def test_a_beacon_with_traffic_of_format_2_opens_whole():
    traffic = position_in(gzip.decompress((FIXTURES / "beacon-traffic-2.gz").read_bytes()), 1, 1).traffic
    assert [(one.action, one.tag, one.later) for one in traffic.operations] == [
        (Action.RECEIVE, 2, 1),
        (Action.SEND, 3, 1),
    ]
    assert (traffic.blocks, len(traffic.standing), [one.sent for one in traffic.channels.values()]) == (True, 1, [202])


def test_a_beacon_with_traffic_of_format_1_opens_whole():
    traffic = position_in(gzip.decompress((FIXTURES / "beacon-traffic-1.gz").read_bytes()), 1, 1).traffic
    (operation,) = traffic.operations
    assert (operation.action, operation.tag, traffic.channels[operation.peer].sent) == (Action.RECEIVE, 4, 5)
    assert [one.collectives for one in traffic.communicators.values()] == [2, 1]
