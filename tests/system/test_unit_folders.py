"""The shipped unit's sandbox lets only systemd make the daemon's two folders."""

import pytest
from system.test_systemd import node  # noqa: F401

from rigs.service import wait_until


@pytest.mark.long
@pytest.mark.parametrize("file", ["/var/lib/rankwatch/history.sqlite", "/run/rankwatch/events.sock"])
def test_a_deleted_folder_of_the_unit_comes_back(node, file):  # noqa: F811
    node.output("rm", "-r", file.rpartition("/")[0])
    wait_until(lambda: node.run("test", "-e", file).returncode == 0, 200)
    wait_until(lambda: node.show("rankwatch", "ActiveState") == "active", 200)
