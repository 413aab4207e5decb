"""The statuses that a cell can have."""

from enum import StrEnum


class Status(StrEnum):
    """The outcome of one case on one target. Members compare equal to their text."""

    PASS = "pass"
    DRIFT = "drift"
    UNJUDGED = "unjudged"
    MISMATCH = "mismatch"
    LOAD_ERROR = "load_error"
    RUN_ERROR = "run_error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    FAULT = "fault"

    @property
    def good(self) -> bool:
        """Whether it is `pass`, `drift` or `unjudged`."""
        return self in _GOOD

    @property
    def no_result(self) -> bool:
        """Whether nothing was learnt about the runtime: `unavailable` or `fault`."""
        return self in _NO_RESULT

    @property
    def failed(self) -> bool:
        """Whether the runtime was tried and failed."""
        return not self.good and not self.no_result


_GOOD = (Status.PASS, Status.DRIFT, Status.UNJUDGED)
_NO_RESULT = (Status.UNAVAILABLE, Status.FAULT)
