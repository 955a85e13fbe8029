"""The rules that isolate each session's jobs and media, shared by every host that serves sessions."""

import json
import re
from typing import Any

from orchestral_core import Job, Runtime
from orchestral_core._internal import job_not_found
from orchestral_core.media import MEDIA_ID

_MEDIA_ID_IN_ANY_CASE = re.compile(MEDIA_ID.pattern, re.IGNORECASE | re.ASCII)


async def session_job(runtime: Runtime, session_id: str, job_id: str) -> Job:
    """Return a session's job. Another session's job raises the same error as one that does not exist."""
    job = await runtime.poll_job(job_id)
    if job.session_id != session_id:
        raise job_not_found(job_id)
    return job


def media_ids_in(value: Any) -> set[str]:
    """Return every media id in a caller's JSON. They need checking, because a pattern can read any id it receives."""
    return {found.lower() for found in _MEDIA_ID_IN_ANY_CASE.findall(json.dumps(value))}
