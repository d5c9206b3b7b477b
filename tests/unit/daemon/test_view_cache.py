import re
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from rankcast_core.runfolder.history import Contents
from rankcast_daemon.sinks.gallery import bundle
from rankcast_daemon.view.cache import Cache, weigh
from tests.support.folders import append, event, histogram, scalar


def filled(cache, built):
    def get(name, size, token="", **options):
        return cache.get(name, token, lambda: built.append(name) or bytes(size), len, **options)

    return get


def test_the_least_recently_used_goes_and_a_new_token_builds_again():
    get = filled(cache := Cache(100), built := [])
    for name in "abacab":
        get(name, 40)
    get("b", 10, "newer")
    assert (built, cache.bytes) == (list("abcbb"), 50)


def test_a_passing_look_pushes_nothing_out():
    get = filled(Cache(100), built := [])
    get("a", 90)
    for name in "bba":
        get(name, 90, keep=False)
    assert built == list("abb")


def test_one_entry_past_the_limit_is_kept_beside_small_ones():
    get = filled(cache := Cache(100), built := [])
    for name, size in [("small", 10), ("huge", 500), ("tiny", 5), ("huge", 500), ("small", 10), ("vast", 600)]:
        get(name, size)
    assert (built, cache.bytes) == (["small", "huge", "tiny", "vast"], 615)


def test_threads_that_want_one_thing_build_it_once():
    cache, built, together = Cache(100), [], threading.Barrier(4)

    def build():
        built.append(sum(range(10**6)))
        return object()

    def want(_):
        together.wait()
        return cache.get("a", "", build, lambda _: 1)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(want, range(4)))) == len(built) == 1


def test_a_run_weighs_about_what_it_takes(tmp_path):
    kinds = {
        "scalars": [scalar(f"key{i % 5}", i // 5, i) for i in range(8000)],
        "histograms": [histogram("w", i, [n / 7 for n in range(65)], list(range(1000, 1064))) for i in range(200)],
        "pictures": [event("image", f"key{i % 20}", i, path=f"media/key/{i}.png") for i in range(1000)],
    }
    for name, lines in kinds.items():
        Contents(append(tmp_path / name, lines))
        tracemalloc.start()
        try:
            contents = Contents(tmp_path / name)
            taken = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert 0.5 < weigh(contents) / taken < 3, name


def test_no_script_of_the_page_takes_the_name_of_another():
    """A second function of one name would replace the first without a word."""
    names = Counter(re.findall(r"^(?:async )?(?:function|class|const|let) (\w+)", bundle.script().decode(), re.M))
    assert len(names) > 50 and [name for name, count in names.items() if count > 1] == []
