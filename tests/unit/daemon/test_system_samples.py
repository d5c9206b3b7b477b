"""From a rank's sample, which is not trusted, to events and to the evidence for an alert."""

import math
from collections import Counter

import pytest

from rankcast._system.gpus import Gpus
from rankcast_core.errors import FormatError
from rankcast_core.protocol.records import FACTS, Identity
from rankcast_daemon.aggregate import system_samples
from rankcast_daemon.aggregate.last_figures import describe_last
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.ingest import validate
from tests.support import nvidia
from tests.support.nvidia import GIB


def job(world_size):
    state = RunState(Notices("run"))
    for rank in range(world_size):
        name = f"{rank:032x}"
        identity = Identity(name, name, "run", None, rank, world_size, None, 0, 600, {}, "", f"node-{rank // 8}")
        state.join(identity, 0, 0, is_orphan=False)
    return state


def tell(state, of, time, **sample):
    system_samples.add(state, state.latest.mains[of], validate.check([FACTS, 0, time, {"system": sample}], 1))


def test_only_known_names_finite_numbers_and_short_texts_are_kept():
    state = job(1)
    rank = {"process/threads": 3, "process/cpu_percent": math.nan, "workers/count": "2", "made/up": 1, "cpu/percent": 1}
    environment = {"command": "x" * 10**6, "versions": {"torch": b"", "other": "1"}, "gpus": ["a"] * 999, "HOME": "/"}
    tell(state, 0, 5, rank=rank, host={"gpu/64/use_percent": 1, "cpu/percent": math.inf}, environment=environment)
    described, sample = state.latest.notes
    assert sample["figures"] == {"process/threads": 3}
    assert len(str(described)) < 17_000 and "HOME" not in str(described) and "other" not in str(described)


@pytest.mark.parametrize("sample", [None, [], {"rank": [1]}, {"environment": 1}, {"environment": {"gpus": 1}}])
def test_a_sample_of_another_shape_is_refused(sample):
    with pytest.raises(FormatError):
        validate.check([FACTS, 0, 0, {"system": sample}], 1)


@pytest.mark.parametrize(("world_size", "lines"), [(32, 32), (256, 4), (1024, 1)])
def test_large_launches_are_thinned_but_keep_their_last_samples(world_size, lines):
    state = job(world_size)
    for sample in range(33):
        for rank in range(world_size):
            figures = {"rank": {"process/threads": sample}, "host": {"cpu/percent": sample}}
            tell(state, rank, 10 * sample, **figures, last=sample == 32)
        assert state.latest.mains[0].figures == {"process/threads": sample}
        assert state.latest.host_figures["node-0"] == {"cpu/percent": sample}
    written = Counter(event.get("rank", event["host"]) for event in state.latest.notes)
    assert (len(written), set(written.values())) == (world_size + world_size // 8, {lines + 1})
    assert not any(state.latest.counts.values())


def test_the_last_figures_in_words(monkeypatch):
    nvidia.install(monkeypatch)
    state, gpus = job(2), Gpus()
    launch = state.latest
    assert describe_last(launch, launch.mains[0]) == ""
    host = {"memory/used_bytes": 9 * GIB, "memory/total_bytes": 16 * GIB} | gpus.of_host()
    tell(state, 0, 0, rank={"process/memory_bytes": 1.5 * GIB} | gpus.of_process(), host=host)
    gpu = "1: 71.00 of 80.00 GiB, 1200 of 1980 MHz, throttled by its power cap and heat, 2 uncorrected ECC error(s)"
    assert [describe_last(launch, launch.mains[rank]).splitlines() for rank in (0, 1)] == [
        ["last memory: rank 1.50 GiB, host 9.00 of 16.00 GiB, rank on GPUs 70.00 GiB", f"GPU {gpu}"],
        ["last memory: host 9.00 of 16.00 GiB", f"the host's fullest GPU, {gpu}"],
    ]
