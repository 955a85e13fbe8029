import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.services
def test_a_gigabyte_is_downloaded_in_under_50_megabytes_of_memory():
    command = [sys.executable, "-m", "benchmarks.download", "1000"]
    measured = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert measured["storedMb"] == 1000
    assert measured["addedMb"] < 50
