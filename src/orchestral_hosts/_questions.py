"""Which questions a host can put as a form of its own."""

from orchestral_core import AskRequest, AskUserChoicePayload, AskUserConfirmPayload, AskUserFormPayload, validate

_PAYLOADS = {"confirm": AskUserConfirmPayload, "choice": AskUserChoicePayload, "form": AskUserFormPayload}


def standard_kind(question: AskRequest) -> str | None:
    """`confirm`, `choice` or `form`; or `None` for a custom question, which may borrow one of those names."""
    try:
        validate(_PAYLOADS[question.kind], question.payload)
    except (KeyError, ValueError):
        return None
    return question.kind
