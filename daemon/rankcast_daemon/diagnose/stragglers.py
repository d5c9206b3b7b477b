"""The ranks that the others wait for in most steps.

In a synchronous job all ranks take equally long over a step, so step times say nothing. The slow rank is the one that
waits least. Its share of waiting comes from stack samples, so every difference is tested against their noise.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from rankcast_core.protocol.pulse import DEVICE, PIPELINE, WORK
from rankcast_core.runfolder.alerts import STRAGGLER, WARNING
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.diagnose import words
from rankcast_daemon.diagnose.book import Book
from rankcast_daemon.diagnose.evidence import MEMORY_SECONDS, Evidence, Finding, Rank

_WINDOWS = (15, 24, 50, MEMORY_SECONDS)
"""In seconds. A large loss shows in a short one, and a small loss needs the samples of a long one."""
_LEAST_LOSS = 0.075
"""Of the time. It is below a tenth, so that a tenth is found although the estimate is noisy."""
_FEWEST_SAMPLES, _FEWEST_STEPS, _FEWEST_WAITS, _MOST_CULPRITS = 100, 8, 6, 64
_RECOVERED_SECONDS = 20
_Array = Any


class _Samples(NamedTuple):
    rank: Rank
    times: _Array
    visits: _Array
    weights: _Array
    """The time that each stands for. One comes late when the rank holds the GIL."""

    def only(self, is_kept: _Array) -> "_Samples":
        return _Samples(self.rank, self.times[is_kept], self.visits[is_kept], self.weights[is_kept])

    def share(self, counts: _Array) -> float:
        """Of the time, at the places for which `counts` is true."""
        return float(self.weights @ counts[self.visits] / total) if (total := self.weights.sum()) else math.nan

    def profile(self, size: int) -> _Array:
        return np.bincount(self.visits, self.weights, size) / self.weights.sum()

    @property
    def size(self) -> float:
        """As many even samples as would be equally sure."""
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights)) if len(self.weights) else 0.0


class _Window:
    """The ranks' samples over a stretch of steps, without those of steps that took unusually long."""

    def __init__(self, evidence: Evidence, steps: _Array, start: float, end: float) -> None:
        self.evidence, self.start, self.end = evidence, start, end
        self.marks = steps[(steps[:, 0] >= start) & (steps[:, 0] <= end), 0]
        self.lengths = np.diff(self.marks)
        seconds, advances = np.diff(steps[-256:], axis=0).T
        each = seconds[advances > 0] / advances[advances > 0]
        self.step_seconds = float(np.median(each)) if len(each) and np.median(each) > 1e-3 else math.inf
        """Infinite if the steps count something else, such as tokens."""
        found = (self._of_steps(self._samples(rank), 1.5) for rank in evidence.ranks.values() if rank.ended_at is None)
        self.ranks = [samples for samples in found if len(samples.times) >= _FEWEST_SAMPLES]
        self.activities = np.array([place.activity for place in evidence.places])
        self.waits = self.activities != WORK

    def _samples(self, rank: Rank) -> _Samples:
        times, visits = np.array(rank.times), np.array(rank.visits)
        weights = np.minimum(np.diff(times, prepend=times[:1]), TIMEOUTS.no_pulse / 2)
        return _Samples(rank, times, visits, weights).only(slice(*times.searchsorted([self.start, self.end])))

    def _of_steps(self, samples: _Samples, times_median: float) -> _Samples:
        if len(self.lengths) < _FEWEST_STEPS:
            return samples
        is_short = np.concatenate([[False], self.lengths <= times_median * np.median(self.lengths), [False]])
        return samples.only(is_short[self.marks.searchsorted(samples.times)])

    def culprits(self) -> tuple[list[_Samples], list[_Samples], float]:
        """The slow ranks, the others, and the share of the time that those lose."""
        if len(self.ranks) < 2 or any(it.share(self.activities == PIPELINE) > 0.02 for it in self.ranks[:64]):
            return [], [], 0.0  # a pipeline's stages wait for each other by design
        found = self._that_wait_least()
        if not found[0] and len(self.ranks) > 2 and (waits := self._with_unknown_wait()) is not None:
            self.waits = waits
            found = self._that_wait_least()
        return found

    def _that_wait_least(self) -> tuple[list[_Samples], list[_Samples], float]:
        shares = {samples.rank: samples.share(self.waits) for samples in self.ranks}
        order = sorted(self.ranks, key=lambda samples: shares[samples.rank])
        sureness = math.sqrt(20 + 2 * math.log(len(order)))  # among more ranks, one is likelier to lag by chance
        for middle in (len(order) // 2, 2) if len(order) == 3 else (len(order) // 2,):
            usual = order[middle]
            loss = shares[usual.rank] - shares[order[0].rank]
            if not self._is_slower(order[0], usual, _LEAST_LOSS, sureness):
                continue
            slow = [
                it
                for it in order[: min(middle, _MOST_CULPRITS)]
                if self._is_slower(it, usual, _LEAST_LOSS, sureness - 1)
            ]
            is_clear = middle <= len(order) // 2 or len(slow) == middle
            slow = [samples for samples in slow if self._is_steady(samples, usual) and self._is_peer(samples, usual)]
            if slow and is_clear:
                return slow, order[middle:], loss
        return [], [], 0.0

    def _is_slower(self, samples: _Samples, usual: _Samples, least: float, sureness: float) -> bool:
        if not (samples.size and usual.size):
            return False
        own, other = samples.share(self.waits), usual.share(self.waits)
        mean = (own + other) / 2
        noise = math.sqrt((mean * (1 - mean) + 0.005) * (1 / samples.size + 1 / usual.size))
        return other - own >= max(least + noise / 2, sureness * noise)

    def _is_steady(self, samples: _Samples, usual: _Samples) -> bool:
        """Whether it shows in the quicker half of the steps too, and without the long waits, as for a checkpoint."""
        if not self._is_slower(self._of_steps(samples, 1), self._of_steps(usual, 1), _LEAST_LOSS / 2, 2.5):
            return False
        edges = np.flatnonzero(np.diff(np.concatenate([[0], self.waits[usual.visits], [0]])))
        begins, ends = usual.times[edges[::2]], usual.times[edges[1::2] - 1]
        if len(begins) < _FEWEST_WAITS:
            return False
        longest = max(min(3 * np.quantile(ends - begins, 0.75), self.step_seconds), 2.5 * TIMEOUTS.sample)
        if len(self.lengths) >= _FEWEST_STEPS and np.median(self.lengths) < 1.5 * self.step_seconds < math.inf:
            return True  # every step is logged, so the long ones are left out already
        is_pause = ends - begins > longest
        bounds = np.column_stack([begins[is_pause] - TIMEOUTS.sample / 2, ends[is_pause] + TIMEOUTS.sample / 2]).ravel()
        own, other = (it.only(bounds.searchsorted(it.times) % 2 == 0) for it in (samples, usual))
        return self._is_slower(own, other, _LEAST_LOSS * 0.7, 4.5)

    def _is_peer(self, samples: _Samples, usual: _Samples) -> bool:
        """Whether it does the work that the others do. One with another job, such as a server, is not slow."""
        own, other = (self._by_line(it) for it in (samples, usual))
        undone = sum(share for line, share in other.items() if share > 0.1 and own[line] < share / 10)
        return bool(undone < 0.25)

    def _with_unknown_wait(self) -> _Array | None:
        """A GPU's wait may be on any line. If the others all dwell on one that a rank hardly sees, that is the wait."""
        ranks, size = self.ranks[:: max(len(self.ranks) // 32, 1)], len(self.waits)
        profiles = np.array([samples.profile(size) for samples in ranks])
        usual = np.median(profiles, axis=0)
        if usual @ self.waits > _LEAST_LOSS / 2 and not (self.activities == DEVICE).any():
            return None
        for place in np.flatnonzero((usual > _LEAST_LOSS) & ~self.waits):
            is_here = np.arange(size) == place
            shares = np.array([samples.share(is_here) for samples in self.ranks])
            if 0 < (shares < usual[place] / 4).sum() == (shares < usual[place] / 2).sum() <= len(shares) / 3:
                odd = self.ranks[int(shares.argmin())].profile(size)
                # The odd rank must share the others' work. One that does not may be a stage of a pipeline.
                if np.minimum(odd, usual) @ ~(self.waits | is_here) > 0.2:
                    return self.waits | is_here
        return None

    def _by_line(self, samples: _Samples) -> Counter[str]:
        lines: Any = Counter()
        profile = samples.profile(len(self.waits))
        for number in np.flatnonzero(profile * ~self.waits):
            lines[self.evidence.places[number].line] += profile[number]
        return Counter(lines)

    def finding(self, slow: list[_Samples], others: list[_Samples], loss: float) -> Finding:
        own, usual = self._by_line(slow[0]), self._by_line(others[0])
        lines = sorted(own, key=lambda line: usual[line] - own[line])[:3]
        accused = [samples.rank for samples in slow]
        message = f"{words.who(accused)} {words.verb(slow, 'makes', 'make')} the others wait for {loss:.0%} of the time"
        if lines:
            message += f"; {'it' if len(slow) == 1 else f'rank {accused[0].number}'} spends that at {lines[0]}"
        shown = sorted(slow + others[:4], key=lambda samples: (samples not in slow, samples.rank.number))[:12]
        detail = [f"Time spent waiting for other ranks, over {words.seconds(self.end - self.start)}:"]
        detail += [f"  rank {samples.rank.number}: {samples.share(self.waits):.0%}" for samples in shown]
        detail += [f"Time at each line, on rank {accused[0].number} and on rank {others[0].rank.number}:"]
        detail += [f"  {line}: {own[line]:.0%} and {usual[line]:.0%}" for line in lines]
        ranks = sorted(rank.number for rank in accused)
        return Finding(STRAGGLER, WARNING, ranks, None, None, message, "\n".join(detail), float(self.start))


class Stragglers:
    def __init__(self, evidence: Evidence, book: Book, figures: Any) -> None:
        self._evidence, self._book, self._figures = evidence, book, figures
        self._logged_at = self._since = -math.inf
        """Samples from before an alert was resolved must not raise it again."""

    def review(self, now: float) -> None:
        evidence, alert = self._evidence, self._book.open(STRAGGLER)
        if evidence.pace.logged_at == self._logged_at:
            return
        steps, self._logged_at = np.array(evidence.pace.steps, float), evidence.pace.logged_at
        end = min(steps[-1, 0], now - TIMEOUTS.pulse)
        first = max(steps[1, 0], self._since)  # the first step may compile
        if end - first < _WINDOWS[0] * 2 / 3:
            return
        if alert and self._has_recovered(alert["ranks"], steps, end):
            self._book.change(alert, resolved=True)
            self._since = end
            return
        for seconds in _WINDOWS:
            window = _Window(evidence, steps, max(end - seconds, first), end)
            slow, others, loss = window.culprits()
            if slow:
                self._report(window.finding(slow, others, loss), slow[0].rank)
            if slow or window.start <= first:
                return

    def _report(self, finding: Finding, slowest: Rank) -> None:
        alert = self._book.open(STRAGGLER)
        if alert and set(finding.ranks) <= set(alert["ranks"]):
            return
        if alert and set(finding.ranks).isdisjoint(alert["ranks"]):
            self._book.change(alert, resolved=True)
            alert = None
        self._book.write(finding._replace(detail=f"{finding.detail}\n{self._figures(slowest)}".strip()), alert)

    def _has_recovered(self, culprits: list[int], steps: _Array, end: float) -> bool:
        """Whether they have lately waited about as much as the others."""
        window = _Window(self._evidence, steps, end - _RECOVERED_SECONDS, end)
        own = [it.share(window.waits) for it in window.ranks if it.rank.number in culprits]
        others = [it for it in window.ranks if it.rank.number not in culprits]
        if not own or not others:
            return False
        usual = sorted(others, key=lambda it: it.share(window.waits))[len(others) // 2]
        slowest = min((it for it in window.ranks if it.rank.number in culprits), key=lambda it: it.share(window.waits))
        profiles = (it.profile(len(window.waits)) for it in (slowest, usual))
        return (
            usual.share(window.waits) - min(own) < _LEAST_LOSS / 4
            and np.abs(np.subtract(*profiles)).max() < _LEAST_LOSS
        )
