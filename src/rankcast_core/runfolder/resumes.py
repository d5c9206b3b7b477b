"""The first release's resume rule, which can be applied to each event as it passes. `cuts` has the whole rule."""

from collections.abc import Iterable, Sequence

from rankcast_core.runfolder.cuts import cuts_at_moment
from rankcast_core.runfolder.events import Event


class Resumes:
    """Give it a run's `launch` events in order."""

    def __init__(self, state: Iterable[Sequence[int]] = ()) -> None:
        self.state = tuple((int(launch), int(step)) for launch, step in state)
        """Each resumed launch and its `resume_step`, as JSON data. It is replaced, never changed in place."""

    def note(self, launch: Event) -> bool:
        """Take a `launch` event. False if it only repeats a resume that is already known."""
        if (step := launch.data.get("resume_step")) is not None and not cuts_at_moment(launch):
            if launch.launch in dict(self.state):
                return False
            self.state += ((launch.launch, step),)
        return True

    def is_superseded(self, launch: int, step: int) -> bool:
        """Whether a later launch restarted at or before this step."""
        return bool(self.state) and any(later > launch and start <= step for later, start in self.state)
