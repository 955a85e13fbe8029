from orchestral_core import JOB_TERMINAL_STATUSES, next_job_state
from tests.conformance.compare import assert_matches, each_case


@each_case("job-state")
def test_job_state(given, expect):
    status, verdicts = given["from"], []
    for wanted in given["to"]:
        verdicts.append(next_job_state(status, wanted))
        if verdicts[-1].ok:
            status = wanted
    assert_matches({"verdicts": verdicts, "terminal": status in JOB_TERMINAL_STATUSES}, expect)
