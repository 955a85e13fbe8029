from orchestral_runtime.agents import find_pattern
from tests.conformance.compare import load_cases
from tests.conformance.fixtures import fixture_registry


def test_find_pattern(capsys):
    registry, cases = fixture_registry(), load_cases("find-pattern")
    top1 = top3 = 0
    for case in cases:
        matches = find_pattern(registry, case["given"]["query"])["matches"]
        hits = [match["patternId"] in case["expect"]["anyOf"] for match in matches]
        top1, top3 = top1 + any(hits[:1]), top3 + any(hits[:3])
    with capsys.disabled():
        print(f"\nfind-pattern top1={top1}/{len(cases)} top3={top3}/{len(cases)}")
    assert top1 / len(cases) >= 28 / 40
    assert top3 / len(cases) >= 35 / 40
