"""Finds the other jobs of a request: those that it resumes, or that an identical submit continues."""

from orchestral_core.record import Row, RowFilter

from .._base.config import Config
from .._base.records import has_begun
from .._base.requests import ResumeInfo, read_spec
from .._state.job import ReplaySource


async def find_source(config: Config, resume: ResumeInfo) -> ReplaySource | None:
    """Find the last earlier job that started running. Jobs that never started are skipped, but their `redo` is kept."""
    redo, id = resume.redo, resume.follows
    while id is not None and not has_begun(await config.store.entries(id)):
        row = await config.store.row(id)
        earlier = read_spec(config, row)[1] if row else ResumeInfo()
        if earlier.follows is None:
            break
        redo, id = (*redo, *earlier.redo), earlier.follows
    return None if id is None else ReplaySource((id,), "resume" if resume.resumes else "resubmit", redo)


async def later_jobs(config: Config, row: Row, family: str | None) -> dict[str, list[tuple[Row, ResumeInfo]]]:
    """Return the root jobs that continue a job with this key, in any version, by the id that they continue.

    Each list is ordered newest first.
    """
    following: dict[str, list[tuple[Row, ResumeInfo]]] = {}
    for other in await config.store.rows(RowFilter(key=None if family else row.key, family=family)):
        if other.parent_id is None and (resume := read_spec(config, other)[1]).follows:
            following.setdefault(resume.follows, []).append((other, resume))
    return following
