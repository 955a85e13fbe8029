"""Test helpers: scripted answers, a crash checker, and contract test suites for your own stores."""

from ._answers import ScriptedAnswers, accept_first
from ._crashes import CrashReport, Trial, check_crashes
from ._job_store_contract import JobStoreContract
from ._media_store_contract import MediaStoreContract
from ._record_store_contract import RecordStoreContract

__all__ = [
    "CrashReport",
    "JobStoreContract",
    "MediaStoreContract",
    "RecordStoreContract",
    "ScriptedAnswers",
    "Trial",
    "accept_first",
    "check_crashes",
]
