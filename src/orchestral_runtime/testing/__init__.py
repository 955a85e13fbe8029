"""For your tests: scripted answers, a crash checker, and the stores' contracts as pytest classes."""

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
