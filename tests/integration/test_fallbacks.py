"""The main job, with what only Linux has taken away from every process. This stands in for macOS, and is not it."""

import rankcast
from tests.support import jobs

WITHOUT_LINUX = """
    import mmap, os, sys, sysconfig

    sysconfig.get_config_vars()  # found by the platform's name
    sys.platform = "freebsd14"  # as "darwin", libraries would load Apple's frameworks
    for module, prefixes in [
        (os, ("posix_fa", "sched_", "sendfile", "fdatasync", "pipe2", "memfd_", "pidfd_", "eventfd", "copy_file_")),
        (os, ("splice", "O_TMPFILE", "O_PATH", "O_NOATIME")),
        (mmap, ("MAP_POPULATE", "MADV_REMOVE", "MADV_HUGEPAGE", "MADV_DONTFORK")),
    ]:
        for name in dir(module):
            if name.startswith(prefixes):
                delattr(module, name)

    def is_absent(path):
        return str(path).startswith(("/proc", "/dev/shm"))

    def refuse(event, arguments):
        if event in ("open", "os.mkdir", "os.listdir") and is_absent(arguments[0]):
            raise FileNotFoundError(2, "No such file or directory", arguments[0])

    access = os.access
    os.access = lambda path, *rest, **options: not is_absent(path) and access(path, *rest, **options)
    sys.addaudithook(refuse)
    with open(os.path.join(os.path.dirname(__file__), "started"), "a") as file:
        print(*sys.orig_argv, file=file)
"""
JOB = """
    import numpy as np
    import rankcast

    with rankcast.init("run", strict=True) as run:
        run.scalar("loss", 0.5, 0)
        run.images("large", np.ones((2, 3, 256, 256)), 0)  # enough for the worker to map its file
        assert run.close().pending == 0
"""


def test_the_main_job_needs_nothing_that_only_linux_has(tmp_path):
    site, temporary = tmp_path / "site", tmp_path / ("too-long-for-a-socket" * 5)
    site.mkdir()
    temporary.mkdir()
    jobs.write_script(site, WITHOUT_LINUX, "sitecustomize.py")
    environment = {"PYTHONPATH": str(site), "TMPDIR": str(temporary), "RANKCAST_SPOOL": "", "OMPI_COMM_WORLD_RANK": "0"}
    assert jobs.run_script(tmp_path, JOB, env=environment).stderr == ""

    history = rankcast.read(tmp_path / "run")
    assert history.scalars("loss")[0].value == 0.5
    assert history.media("large")[0].path.read_bytes().startswith(b"\x89PNG")
    assert list((tmp_path / "run/tensorboard").iterdir())
    started = (site / "started").read_text()
    assert all(name in started for name in ("solo", "worker", "export"))
