import csv


def test_spend_is_printed_as_a_table_and_as_csv(orchestral):
    assert orchestral("spend").out == "There are no calls.\n"
    for prompt, team in ("a", '=1+1,"x"'), ("b", "red"), ("lost", "red"):
        orchestral("run", "text-generation", f"prompt={prompt}", "--session=ada", f"--metadata=team={team}")

    header, *_, total = orchestral("spend", "--by=session,metadata.team").out.splitlines()
    assert header.split()[:3] == ["SESSION", "METADATA.TEAM", "CALLS"]
    assert " ".join(total.split()) == "Total 3 $0.50 1, with $0.25 reserved"
    assert list(
        csv.reader(orchestral("spend", "--by=metadata.team", "--since=2020-01-01", "--csv").out.splitlines())
    ) == [
        ["metadata.team", "calls", "total_usd", "known_usd", "unknown_calls", "reserved_usd"],
        ['\'=1+1,"x"', "1", "0.25", "0.25", "0", "0.00"],
        ["red", "2", "", "0.25", "1", "0.25"],
    ]
    assert orchestral("spend", "--until=2020-01-01", "--json").json == []
    assert len(orchestral("jobs", "--metadata=team=red", "--latest", "--json").json["jobs"]) == 2


def test_a_wrong_group_date_or_pair_is_named(orchestral):
    assert "metadata.KEY" in orchestral("spend", "--by=user").err
    assert "2027-01-31" in orchestral("spend", "--since=1/2/2027").err
    assert "the value of team" in orchestral("run", "text-generation", "prompt=a", "--metadata=team").err
