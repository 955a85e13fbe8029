"""Where a session's remembered facts are stored."""

from .keys import digest


def memory_id(session_id: str) -> str:
    """The transcript run id under which a session's facts are kept. No job has such an id, so `prune` spares them."""
    return f"memory:{digest(session_id)}"
