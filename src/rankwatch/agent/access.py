"""Who sees every user's jobs: root, the daemon's own user, and the members of `admin_group`."""

import os
from collections.abc import Callable

from rankwatch.background import UserLookups
from rankwatch.boundary import Boundary
from rankwatch.log import log
from rankwatch.policy.privacy import Viewer
from rankwatch.sources.users import gid_of, groups_of

_ASK_AGAIN_SECONDS = 60.0


class Access:
    """Until the directory server has answered, a user is no member."""

    def __init__(
        self, group: str | None = None, boundary: Boundary | None = None, hidden: Callable[[], bool] = lambda: False
    ) -> None:
        """`hidden` tells whether the site hides users' jobs from one another."""
        self._group, self._hidden = group, hidden
        self._members = group and UserLookups(
            "admin_group", self._is_member, _ASK_AGAIN_SECONDS, boundary or Boundary()
        )

    def viewer(self, uid: int | None, patience_seconds: float = 0.0) -> Viewer:
        if uid in (0, os.geteuid()):
            return Viewer(uid, sees_all=True)
        is_member = uid is not None and self._members and self._members.get(uid, patience_seconds)
        return Viewer(uid, sees_all=bool(is_member), sees_names=not self._hidden())

    def _is_member(self, uid: int) -> bool:
        if (gid := gid_of(self._group)) is None:
            log.warning("unknown_group", group=self._group, key="admin_group")
        return gid in groups_of(uid)
