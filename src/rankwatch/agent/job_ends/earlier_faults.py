"""Adds to a run the faults that earlier daemons found in it."""

from msgspec.structs import replace

from rankwatch.agent.sinks.dispatch import Message
from rankwatch.records.alert import Alert, AlertState
from rankwatch.records.profile import JobEnd
from rankwatch.store.history import Past, PastFault


class EarlierFaults:
    def __init__(self, past: Past) -> None:
        self._faults = past.uncounted
        self._left_open = past.left_open.copy()

    def of(self, uid: int, run: str, start: float) -> tuple[int, float]:
        """The number and the lost seconds of the earlier faults in the launch that began at `start`.

        A launcher that starts programs in turn repeats its `run`, and the one before may have ended unrecorded.
        """
        faults = [fault for fault in self._faults.get((uid, run), ()) if _middle(fault) >= start]
        return len(faults), sum(fault.lost_seconds for fault in faults)

    def add_to(self, message: Message) -> Message:
        match message:
            case Alert(state=AlertState.CLOSED, uid=int(uid)) if message not in self._left_open:
                if faults := self._faults.get((uid, message.run)):  # if it was found again, the engine counts it
                    faults[:] = [fault for fault in faults if fault.id != message.id]
            case JobEnd(source="shim") if (message.uid, message.run) in self._faults:
                count, lost = self.of(message.uid, message.run, message.start)
                del self._faults[message.uid, message.run]
                lost = round(message.lost_seconds + lost, 3)
                return replace(message, faults=message.faults + count, lost_seconds=lost)
        return message


def _middle(fault: PastFault) -> float:
    """A fault's start and end are rounded to windows, so they may lie just outside its launch."""
    return (fault.start + (fault.end or fault.start + fault.lost_seconds)) / 2
