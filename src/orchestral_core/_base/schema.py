"""The base model, strict JSON validation, and JSON Schema generation."""

from functools import lru_cache
from typing import Annotated, Any, TypeAlias, TypedDict, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaValidator, core_schema
from pydantic_core import to_json as to_json_bytes

from .json import dump_json, load_json
from .json_types import is_whole_float, whole_floats_as_ints, with_exact_constants

T = TypeVar("T")

Schema: TypeAlias = Any
"""A pydantic model class, or any other type that pydantic can validate."""


class WireModel(BaseModel):
    """The pydantic base class for data that is stored or sent as JSON.

    Field names are snake_case in Python and camelCase in JSON. Both spellings are accepted as input.

    ```python
    class Brief(WireModel):
        brand_name: str

    assert Brief(brand_name="Fox Tea").model_dump() == {"brandName": "Fox Tea"}
    ```
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        defer_build=True,
    )

    # `defer_build` keeps imports fast. But a `TypeAdapter` that finds it in the config also defers, which makes FastAPI
    # warn on the first request. So it is set only while the class is being created.
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.model_config.setdefault("defer_build", True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        cls.model_config.pop("defer_build", None)


class _NullOnlyInPython:
    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        nullable = handler(source)
        if nullable["type"] != "nullable":
            return nullable
        return core_schema.json_or_python_schema(
            json_schema=nullable["schema"],
            python_schema=nullable,
            serialization=core_schema.simple_ser_schema("any"),
        )


def _is_none(value: object) -> bool:
    return value is None


Omittable: TypeAlias = Annotated[T | None, _NullOnlyInPython(), Field(exclude_if=_is_none)]
"""An optional field that is omitted from JSON when it is `None`. An explicit `null` in JSON input is rejected.

Declare one as `seed: Omittable[int] = None`.
"""

Maybe: TypeAlias = Annotated[T | None, Field(exclude_if=_is_none)]
"""An optional field that is omitted from JSON when it is `None`. Unlike `Omittable`, it accepts `null` as input."""


class Issue(TypedDict):
    """One validation error, with the path of the value that caused it."""

    path: list[str | int]
    message: str


class _Compiled:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.adapter: TypeAdapter[Any] = TypeAdapter(schema)
        self.adapter.rebuild()
        exact = with_exact_constants(self.adapter.core_schema)
        if exact is self.adapter.core_schema:
            self.validate_json = self.adapter.validator.validate_json
        else:
            # Without `_use_prebuilt=False`, pydantic would use each model's own validator instead of this schema.
            self.validate_json = SchemaValidator(exact, _use_prebuilt=False).validate_json


def _compiled(schema: Schema) -> _Compiled:
    """Return the schema's cached validator. For a model it is stored on the class, so both are freed together."""
    compiled: _Compiled | None = getattr(schema, "__orchestral_compiled__", None)
    if compiled is not None and compiled.schema is schema:  # a subclass inherits the attribute
        return compiled
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        try:
            return _compiled_type(schema, repr(schema))
        except TypeError:  # not hashable
            return _Compiled(schema)
    schema.model_rebuild()
    compiled = _Compiled(schema)
    type.__setattr__(schema, "__orchestral_compiled__", compiled)
    return compiled


@lru_cache(maxsize=256)
def _compiled_type(schema: Schema, spelling: str) -> _Compiled:
    """`spelling` separates the cache entries of `int | str` and `str | int`, which are equal but render differently."""
    return _Compiled(schema)


def adapter_for(schema: Schema) -> TypeAdapter[Any]:
    """Return the cached `TypeAdapter` for a schema."""
    return _compiled(schema).adapter


def validate_text(schema: Schema, text: str) -> Any:
    """Parse JSON text with no coercion between JSON types. Raises pydantic's `ValidationError`.

    JSON has a single number type, so `3.0` is accepted as an integer.
    """
    validate_json = _compiled(schema).validate_json
    try:
        return validate_json(text, strict=True, by_alias=True, by_name=True)
    except ValidationError as error:
        if not any(is_whole_float(issue["input"]) for issue in error.errors(include_url=False)):
            raise
    respelled = to_json_bytes(whole_floats_as_ints(load_json(text)))
    return validate_json(respelled, strict=True, by_alias=True, by_name=True)


def validate(schema: Schema, value: Any) -> Any:
    """Validate a value against a schema as strict JSON, and return the parsed result.

    Types are not coerced, so `"3"` is not an integer. JSON has a single number type, so `3.0` is one.

    Raises:
        ValueError: If the value is not JSON. If it does not match the schema, this is pydantic's `ValidationError`.
    """
    return validate_text(schema, dump_json(value))


def issues_of(error: ValueError) -> list[Issue]:
    """Convert an error from `validate` to a list of issues, leaving out the offending values."""
    if not isinstance(error, ValidationError):
        return [{"path": [], "message": str(error)}]
    found = error.errors(include_url=False, include_context=False, include_input=False)
    return [{"path": list(issue["loc"]), "message": issue["msg"]} for issue in found]


def describe_issues(issues: list[Issue]) -> str:
    """Format the first three issues as one line."""
    shown = [f"{'.'.join(map(str, issue['path'])) or '(root)'}: {issue['message']}" for issue in issues[:3]]
    return "; ".join(shown) + (f"; and {len(issues) - 3} more" if len(issues) > 3 else "")


class _LeanJsonSchema(GenerateJsonSchema):
    """Keeps fields in declaration order, and omits generated field titles and `null` defaults."""

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        rendered = super().default_schema(schema)
        return {key: value for key, value in rendered.items() if key != "default" or value is not None}


def to_json_schema(schema: Schema) -> dict[str, Any]:
    """Return the JSON Schema (draft 2020-12) of the values that `validate` accepts. The output is deterministic."""
    rendered = adapter_for(schema).json_schema(by_alias=True, schema_generator=_LeanJsonSchema)
    return {"$schema": GenerateJsonSchema.schema_dialect, **rendered}
