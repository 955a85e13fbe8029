"""Where a session's remembered facts are stored."""

from .keys import digest


def memory_id(session_id: str) -> str:
    """Return the transcript run id that holds a session's facts. No job has such an id, so `prune` keeps them."""
    return f"memory:{digest(session_id)}"
