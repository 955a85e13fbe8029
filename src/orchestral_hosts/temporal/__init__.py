"""Run jobs on many machines. Temporal decides where and when a job runs, and the job store remains its only record."""

from orchestral_core import needs_extra

with needs_extra("temporal"):
    from ._engine import TemporalEngine
    from ._worker import run_worker

__all__ = ["TemporalEngine", "run_worker"]
