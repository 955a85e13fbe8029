"""Stand-ins for the person who answers a job's questions."""

from typing import Any

from orchestral_core import AskRequest


def accept_first(request: AskRequest) -> Any:
    """An `ask_user` handler that confirms, chooses the first option, and submits a form with its default values."""
    if request.kind == "form":
        return {"values": {field["key"]: field["value"] for field in request.payload["fields"] if "value" in field}}
    return _in_full(request, 0 if request.kind == "choice" else True)


class ScriptedAnswers:
    """An `ask_user` handler that returns the given answers in order, and records the questions in `asked`.

    ```python
    answers = ScriptedAnswers(True, 0, {"title": "Fox Tea"})
    ```

    Write `True` or `False` for a confirmation, an option's value or index for a choice, and a dict of values for a
    form. A complete answer, such as `{"confirmed": True}`, is passed through unchanged.
    """

    def __init__(self, *answers: Any) -> None:
        self.answers = answers
        self.asked: list[AskRequest] = []

    def __call__(self, request: AskRequest) -> Any:
        if all(request.id != earlier.id for earlier in self.asked):
            self.asked.append(request)
        turn = [earlier.id for earlier in self.asked].index(request.id)
        if turn >= len(self.answers):
            raise AssertionError(f"question {turn + 1} has no scripted answer: {request.payload}")
        return _in_full(request, self.answers[turn])


def _in_full(request: AskRequest, answer: Any) -> Any:
    if request.kind == "confirm" and isinstance(answer, bool):
        return {"confirmed": answer}
    if request.kind == "choice" and isinstance(answer, int | str):
        return {"chosen": request.payload["options"][answer]["value"] if isinstance(answer, int) else answer}
    if request.kind == "form" and isinstance(answer, dict) and not isinstance(answer.get("values"), dict):
        return {"values": answer}
    return answer
