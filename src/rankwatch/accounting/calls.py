"""The kinds of MPI call that advice tells apart. A remedy is about MPI itself, so the shim's roles are too coarse."""

import re
from enum import Enum

_SENDS = r"I?[bsr]?send|[BSR]?[Ss]end(recv(_replace)?)?"


class Calls(Enum):
    """A value matches the names of its calls, without `MPI_`."""

    COMMUNICATING = r"(?!Init|Finalize|File_|Session_|Comm_(rank|size)$)\w+"
    POLLS = r"Test\w*|Im?probe"
    SENDS = _SENDS
    POINT_TO_POINT = rf"{_SENDS}|I?[Rr]ecv|Wait\w*|Test\w*|I?[Pp]robe"
    MATCHED_RECEIVES = "Mrecv"
    COLLECTIVES = "Allreduce|Reduce|Bcast|Barrier|Allgather|Gather|Scatter|Alltoall|Scan"
    BARRIERS = "Barrier"
    FILE_TRANSFERS = r"File_i?(read|write)\w*"
    FILE_SYNCS = "File_sync"
    ABORTS = "Abort"
    NEW_COMMUNICATORS = r"(Comm_(dup|create|split)|Cart_|Graph_create|Dist_graph_create|Intercomm_)\w*"
    NEW_DATATYPES = "Type_commit"
    NEW_REQUESTS = r"(I(?!nit|nter|m?probe)|File_i|R(put|get|acc))\w+|\w+_init"
    NEW_MESSAGES = rf"({_SENDS}|Start)\w*"

    def has(self, call: str) -> bool:
        return bool(re.fullmatch(self.value, call.removeprefix("MPI_")))
