"""What decides the alerts, besides the inputs and the model. A trace keeps a copy."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class DetectionSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    host: Annotated[str, Meta(min_length=1, max_length=255)]
    method: Literal["default", "paper"] = "default"
    event_scoring: bool = True
    proc_sampling: bool = True
    probes: bool = True
    window_seconds: Annotated[float, Meta(ge=0.01, le=1)] = 0.05
    max_gap_seconds: Annotated[float, Meta(ge=0, le=60)] = 0.5  # the paper's tau
    min_lost_seconds: Annotated[float, Meta(gt=0, le=3600)] = 0.17
    page_lost_seconds: Annotated[float, Meta(ge=0)] = 5.0
    slow_page_seconds: Annotated[float, Meta(ge=0)] = 60.0
    hang_page_seconds: Annotated[float, Meta(ge=0)] = 600.0
    ignored_names: tuple[str, ...] = ()
    ignored_uids: tuple[int, ...] = ()
    ignored_cgroups: tuple[str, ...] = ()
    cpu_budget: Annotated[float, Meta(ge=0.01, le=1)] = 0.1  # of one core
