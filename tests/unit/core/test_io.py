import re
from pathlib import Path

import pytest

from rankcast_core.io.atomic_write import replacing
from rankcast_core.io.backoff import Backoff
from rankcast_core.io.locks import Lock
from rankcast_core.io.throttle import Throttle

ROOT = Path(__file__).parents[3]


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_a_backoff_grows_to_its_limit_and_starts_again():
    backoff = Backoff(1, 5)
    assert [backoff.next() for _ in range(2000)][:5] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.next() == 1


def test_a_throttle_bounds_repeats_and_topics():
    throttle = Throttle(seconds=10, topics=2)
    asked = [("a", 0), ("a", 5), ("b", 5), ("c", 6), ("c", 11), ("a", 12), ("a", 16)]
    assert [throttle.allows(*question) for question in asked] == [True, False, True, False, True, False, True]


def test_a_lock_file_keeps_others_out_until_it_is_released_or_deleted(tmp_path):
    with Lock.create(tmp_path / "lock") as lock:
        with pytest.raises(BlockingIOError):
            Lock.create(tmp_path / "lock", wait=False)
        assert lock.is_at(tmp_path / "lock")
        (tmp_path / "lock").unlink()
        assert not lock.is_at(tmp_path / "lock")


def test_every_fault_that_a_test_injects_has_its_point():
    def named(pattern, *folders):
        texts = (path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py"))
        return {name for text in texts for name in re.findall(pattern, text)}

    used = named(r'(?:@wrap|traps\.add)\(\s*"([^"]+)"', "tests")
    assert used and used == named(r'@fault_point\("([^"]+)"', "src", "daemon", "client")
