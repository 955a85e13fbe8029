"""`ctx.ask_user`, and the JSON shapes of its questions and answers."""

from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NoReturn, TypeAlias, TypedDict, TypeVar, Unpack, overload

from .._assets.types import Asset, AssetLike
from .._base.errors import InputError
from .._base.json import to_json
from .._base.schema import Omittable, Schema, WireModel, describe_issues, issues_of, validate

T = TypeVar("T")
AssetT = TypeVar("AssetT", bound=AssetLike)

AskUserFieldValue: TypeAlias = str | bool | int | float


class AskUserConfirmPayload(WireModel):
    """The payload of a `confirm` question, which is answered with yes or no."""

    title: str
    body: Omittable[str] = None


class AskUserConfirmAnswer(WireModel):
    """The answer to a `confirm` question."""

    confirmed: bool


class AskUserOption(WireModel):
    """One option of a `choice` question. If `tag` is a modality, `value` is the id of an asset to display."""

    label: str
    value: str
    tag: Omittable[str] = None


class AskUserChoicePayload(WireModel):
    """The payload of a `choice` question, which is answered by selecting one option."""

    title: str
    body: Omittable[str] = None
    mode: Literal["single"] = "single"
    options: list[AskUserOption]


class AskUserChoiceAnswer(WireModel):
    """The answer to a `choice` question. `chosen` is the `value` of one of its options."""

    chosen: str


class AskUserFormField(WireModel):
    """One field of a `form` question. `value` is its suggested value."""

    key: str
    label: str
    type: Literal["text", "number", "select", "boolean"]
    value: Omittable[AskUserFieldValue] = None


class AskUserFormPayload(WireModel):
    """The payload of a `form` question, which is answered with a value for each field."""

    title: str
    fields: list[AskUserFormField]


class AskUserFormAnswer(WireModel):
    """The answer to a `form` question."""

    values: dict[str, AskUserFieldValue]


_ANSWERS: dict[str, tuple[Schema, str]] = {
    "confirm": (AskUserConfirmAnswer, '{"confirmed": true or false}'),
    "choice": (AskUserChoiceAnswer, '{"chosen": the value of an option}'),
    "form": (AskUserFormAnswer, '{"values": a value for each key}'),
}
"""For each standard kind of question, the answer's schema and the description that errors show."""


class AskOptions(TypedDict, total=False):
    """The keyword arguments that every `ctx.ask_user` method accepts."""

    id: str | None
    """A name for the question. It distinguishes otherwise identical questions, and can be passed to `redo`."""
    timeout: float | timedelta | None
    """How long to wait, in seconds.

    After that, `default` is the answer, or `ASK_TIMED_OUT` is raised if there is none.
    """


@dataclass(frozen=True, kw_only=True)
class Ask:
    """A question in the form that `AskUser` passes to the runtime. `payload` and `default` are JSON."""

    kind: str
    payload: Any
    standard: bool
    """Whether the answer has the standard shape for its kind, so that any process can validate it."""
    answer_schema: Schema = None
    default: Any = None
    id: str | None = None
    timeout: float | timedelta | None = None

    def check(self, answer: Any) -> None:
        """Raise `InputError` with the code `ASK_ANSWER_INVALID` if the answer is not valid for this question."""
        schema, shape = _ANSWERS[self.kind] if self.standard else (self.answer_schema, None)
        try:
            parsed = validate(Any if schema is None else schema, answer)
        except ValueError as error:
            issues = issues_of(error)
            message = f"the answer does not fit this {self.kind} question ({describe_issues(issues)})."
            if self.standard:
                message += f" Answer with {shape}."
            raise InputError(message, code="ASK_ANSWER_INVALID", details={"issues": issues}) from None
        if self.standard and self.kind == "choice":
            offered = [option["value"] for option in self.payload["options"]]
            if parsed.chosen not in offered:
                message = f"{parsed.chosen[:200]!r} was not offered. Choose the value of one of the options."
                raise InputError(message, code="ASK_ANSWER_INVALID", details={"offered": offered})


class AskUser:
    """Asks a person a question from inside a meta. It is available as `ctx.ask_user`.

    Answers are recorded, so a job that continues after a restart does not ask again. Every method also accepts `id` and
    `timeout` (see `AskOptions`), and a `default` to use when the timeout expires.

    ```python
    async def choose_style(ctx: ExecutionContext) -> str:
        return await ctx.ask_user.choose("Which style?", ["photo", "sketch"], timeout=3600, default="photo")
    ```

    A question gets its place in the job's record when the method is called, but is asked only when it is awaited.
    """

    def __init__(self, ask: Callable[[Ask], Callable[[], Awaitable[Any]]]) -> None:
        self._ask = ask

    def confirm(
        self, title: str, body: str | None = None, *, default: bool | None = None, **options: Unpack[AskOptions]
    ) -> Coroutine[Any, Any, bool]:
        """Ask a yes-or-no question, and return `True` for yes."""
        payload = AskUserConfirmPayload(title=title, body=body)
        return self._standard("confirm", payload, "confirmed", default, bool, options)

    def choose(
        self,
        title: str,
        options: Sequence[str],
        *,
        body: str | None = None,
        default: str | None = None,
        **more: Unpack[AskOptions],
    ) -> Coroutine[Any, Any, str]:
        """Ask the person to choose one of several strings, and return it."""
        offered = [AskUserOption(label=option, value=option) for option in options]
        return self._standard("choice", _choice(title, body, offered), "chosen", default, str, more)

    @overload
    def pick(
        self,
        title: str,
        assets: Sequence[AssetT],
        *,
        body: str | None = None,
        default: AssetT | None = None,
        **options: Unpack[AskOptions],
    ) -> Coroutine[Any, Any, AssetT]: ...
    @overload
    def pick(
        self,
        title: str,
        assets: Sequence[AssetT],
        *,
        others: Sequence[str],
        body: str | None = None,
        default: AssetT | str | None = None,
        **options: Unpack[AskOptions],
    ) -> Coroutine[Any, Any, AssetT | str]: ...
    def pick(
        self,
        title: str,
        assets: Sequence[Any],
        *,
        others: Sequence[str] = (),
        body: str | None = None,
        default: Any = None,
        **options: Unpack[AskOptions],
    ) -> Coroutine[Any, Any, Any]:
        """Ask the person to pick one of several assets, and return it.

        `others` adds text options, such as "Draw more", which are returned as strings. In the question's payload, the
        value of each asset's option is its asset id.
        """
        offered: list[AskUserOption] = []
        results: dict[str, Any] = {other: other for other in others}
        for number, given in enumerate(assets, 1):
            if hasattr(given, "assets"):
                raise InputError("pick takes assets, not the outputs that hold them. Pass output.assets[0] for each.")
            asset = Asset.model_validate(given)
            label = getattr(given, "label", None) or f"Option {number}"
            offered.append(AskUserOption(label=label, value=asset.asset_id, tag=asset.modality))
            results.setdefault(asset.asset_id, asset if isinstance(given, Mapping) else given)
        offered += [AskUserOption(label=other, value=other) for other in others]
        if default is not None and not isinstance(default, str):
            default = Asset.model_validate(default).asset_id
        return self._standard("choice", _choice(title, body, offered), "chosen", default, results.get, options)

    def form(
        self,
        title: str,
        fields: Sequence[AskUserFormField | Mapping[str, Any]],
        *,
        default: Mapping[str, AskUserFieldValue] | None = None,
        **options: Unpack[AskOptions],
    ) -> Coroutine[Any, Any, dict[str, AskUserFieldValue]]:
        """Ask the person to fill in a form, and return the values by key. They are not validated against `fields`."""
        payload = AskUserFormPayload.model_validate({"title": title, "fields": fields})
        return self._standard("form", payload, "values", default, dict, options)

    def custom(
        self, kind: str, payload: Any, *, answer_schema: Schema = None, default: Any = None, **more: Unpack[AskOptions]
    ) -> Coroutine[Any, Any, Any]:
        """Ask a question with your own `kind` and JSON `payload`, and return the answer.

        If `answer_schema` is provided, the answer is validated and parsed with it.
        """
        question = Ask(
            kind=kind,
            payload=to_json(payload),
            standard=False,
            answer_schema=answer_schema,
            default=to_json(default),
            **more,
        )
        return self._put(question, lambda answer: answer if answer_schema is None else validate(answer_schema, answer))

    def _standard(
        self, kind: str, payload: WireModel, key: str, default: Any, convert: Callable[[Any], T], options: AskOptions
    ) -> Coroutine[Any, Any, T]:
        fallback = None if default is None else to_json({key: default})
        question = Ask(kind=kind, payload=to_json(payload), standard=True, default=fallback, **options)
        return self._put(question, lambda answer: convert(answer[key]))

    def _put(self, question: Ask, unwrap: Callable[[Any], T]) -> Coroutine[Any, Any, T]:
        if question.default is not None:
            question.check(question.default)
        start = self._ask(question)

        async def answered() -> T:
            return unwrap(await start())

        return _Unanswered(answered())


class _Unanswered(Coroutine[Any, Any, T]):
    """A question's coroutine that refuses to be used as a boolean.

    A plain coroutine is truthy, so `if ctx.ask_user.confirm(...)` without `await` would spend money without asking.
    """

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def __bool__(self) -> NoReturn:
        self.close()
        raise InputError("a question was never asked, because it was not awaited. Write `await ctx.ask_user...`.")

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()


def _choice(title: str, body: str | None, options: list[AskUserOption]) -> AskUserChoicePayload:
    if not options:
        raise InputError(f"the question {title!r} has no options, so nobody could answer it. Offer at least one.")
    return AskUserChoicePayload(title=title, body=body, options=options)


def build_ask_user_facade(ask: Callable[[Ask], Awaitable[Any]]) -> AskUser:
    """Build an `AskUser` from an async function that takes an `Ask` and returns its answer.

    Each answer is validated against its question. This is useful for testing a meta without a runtime.
    """

    async def checked(question: Ask) -> Any:
        answer = await ask(question)
        question.check(answer)
        return answer

    return AskUser(lambda question: lambda: checked(question))
