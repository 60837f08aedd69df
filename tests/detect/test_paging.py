import pytest

from rigs.scenes import Scene


@pytest.mark.parametrize(
    ("settings", "severity"),
    [
        ({}, "page"),
        ({"ignored_names": ("a-long-backup-daemon",)}, "info"),
        ({"ignored_names": ("a-long*",)}, "info"),
        ({"ignored_names": ("a-long",)}, "page"),
        ({"ignored_uids": (998,)}, "info"),
        ({"ignored_uids": (0,)}, "page"),
        ({"ignored_cgroups": ("/system.slice",)}, "info"),
        ({"ignored_cgroups": ("system.slice/b*.service/",)}, "info"),
        ({"ignored_cgroups": ("/system",)}, "page"),
    ],
)
def test_an_ignored_culprit_alerts_but_never_pages(settings, severity):
    traits = {"comm": "a-long-backup-d", "uid": 998, "cgroup": "/system.slice/backup.service"}
    scene = Scene(settings={"page_lost_seconds": 1} | settings).run(1).hit([1], 3, **traits).run(1)
    assert [alert.severity for alert in scene.closed] == [severity]
