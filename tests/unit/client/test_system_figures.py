"""The readers of figures, and how a run folder's figures are read back."""

import os
import pickle

import pytest

import rankcast
from rankcast._system import cgroup
from rankcast._system.gpus import Gpus
from rankcast._system.sampler import Sampler
from rankcast_core.runfolder import events
from rankcast_core.schema import figures
from rankcast_daemon.sinks.gallery.indexer import Indexer
from tests.support import nvidia
from tests.support.nvidia import GIB


@pytest.mark.parametrize("driver", [nvidia.Driver, nvidia.NewDriver])
def test_a_gpu_gives_what_it_has_and_a_lost_one_costs_nothing_else(monkeypatch, driver):
    nvidia.install(monkeypatch, driver)
    gpus = Gpus()
    found = gpus.of_host()
    hot = [97, 40, 71 * GIB, 80 * GIB, 650.5, 700, 88, 1200, 1980, 2619, 0x24, 9, 2]
    assert [found[f"gpu/1/{name}"] for name in figures.OF_A_GPU] == hot
    assert found["gpu/0/temperature_celsius"] == 30 and "gpu/0/ecc_corrected" not in found
    assert gpus.of_process() == {"process/gpu_memory_bytes": 70 * GIB, "process/gpu_index": 1}
    assert (gpus.names, gpus.driver) == (["NVIDIA H100"] * 2, "535.104.05")


def test_one_sampler_reports_for_the_host_and_another_takes_over(tmp_path, monkeypatch):
    nvidia.install(monkeypatch)
    first, second = samplers = [Sampler(f"test-{os.getpid()}", str(tmp_path), []) for _ in range(2)]
    for sampler in samplers:
        sampler.claim_host()
    sample = first.sample()
    assert sample["host"].keys() <= figures.OF_A_HOST and sample["rank"].keys() <= figures.OF_A_RANK
    assert (sample.keys(), first.sample().keys()) == ({"rank", "host", "environment"}, {"rank", "host"})
    assert second.sample().keys() == {"rank"}
    first.release_host()
    second.claim_host()
    assert "host" in second.sample()
    second.release_host()


@pytest.mark.parametrize(
    ("membership", "top", "names", "unlimited"),
    [
        ("0::/job/step", "", ("memory.max", "memory.current", "inactive_file"), "max"),
        (
            "4:memory:/job/step\n0::/",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
            "9223372036854771712",
        ),
    ],
)
def test_the_memory_limit_may_be_that_of_an_outer_cgroup(tmp_path, membership, top, names, unlimited):
    (limit, use, cache), job = names, tmp_path / top / "job"
    (job / "step").mkdir(parents=True)
    (tmp_path / "cgroup").write_text(membership)
    (job / "step" / limit).write_text(unlimited)
    assert cgroup.memory(tmp_path / "cgroup", tmp_path) == {}
    for name, text in ((limit, "1000\n"), (use, "900\n"), ("memory.stat", f"anon 5\n{cache} 200\n")):
        (job / name).write_text(text)
    assert cgroup.memory(tmp_path / "cgroup", tmp_path) == {
        "cgroup/memory_bytes": 700,
        "cgroup/memory_limit_bytes": 1000,
    }


@pytest.mark.parametrize("is_indexed", [False, True])
def test_figures_are_read_only_when_asked_for_and_as_of_the_read(folder, monkeypatch, is_indexed):
    for step in range(3):
        folder.scalars("loss", [step])
        for rank in (1, 0):
            folder.add("system", time=step, host="a", rank=rank, figures={"process/threads": step + rank})
        folder.add("system", time=step, host="a", figures={"cpu/percent": 50, "bad": "text"})
    folder.add("text", "note", text="among figures")
    folder.add("system", host=["damaged"], figures={})
    folder.raw(b'{"kind":"system",\n')
    decoded, decode = [], events.decode
    if is_indexed:
        Indexer(folder.path).finish()
        monkeypatch.setattr(events, "decode", lambda line, run_dir: decoded.append(line) or decode(line, run_dir))
    history = rankcast.read(folder.path)
    assert history.keys() == ["loss", "note"] and not any(b"system" in line for line in decoded)
    folder.add("system", host="a", figures={"cpu/percent": 99})
    assert history.system() == ["cpu/percent", "process/threads"] and history.system("other") == []
    assert [(*it[:2], list(it.times), list(it.values)) for it in history.system("process/threads")] == [
        ("a", 0, [0, 1, 2], [0, 1, 2]),
        ("a", 1, [0, 1, 2], [1, 2, 3]),
    ]
    (of_host,) = pickle.loads(pickle.dumps(history)).system("cpu/percent")
    assert (of_host.rank, list(of_host.values)) == (None, [50] * 3)


def test_the_environment_is_the_newest_launchs_and_empty_without_one(folder):
    for old in (rankcast.read(folder.path), type(rankcast.read(folder.path))({}, {}, {})):
        assert (old.environment, old.system(), old.system("cpu/percent")) == ({}, [], [])
    folder.add("environment", host="a", rank=0, environment={"command": "first"})
    folder.launch()
    folder.add("environment", host="c", rank=8, environment={"command": "other"})
    folder.add("environment", host="b", rank=2, environment={"command": "second"})
    assert rankcast.read(folder.path).environment == {"hosts": ["b", "c"], "command": "second"}
