"""Recognizes the questions that a host can present with its own forms."""

from orchestral_core import AskRequest, AskUserChoicePayload, AskUserConfirmPayload, AskUserFormPayload, validate

_PAYLOADS = {"confirm": AskUserConfirmPayload, "choice": AskUserChoicePayload, "form": AskUserFormPayload}


def standard_kind(question: AskRequest) -> str | None:
    """Return `confirm`, `choice` or `form`, or `None` for a custom question, even if it uses one of those names."""
    try:
        validate(_PAYLOADS[question.kind], question.payload)
    except (KeyError, ValueError):
        return None
    return question.kind
