"""Matching each input to a field of a model's schema, using general rules about names and types."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from pydantic.alias_generators import to_snake

from orchestral_core import AssetNeed

from .._providers.audio import language_code
from .._providers.fields import edges
from .schema import FileField, InputSchema, SchemaField, role_of

# Each pattern lists its names best first.
_SIZE_FIELDS = "image_size|video_size|size|output_size|resolution"
_VALUE_FIELDS = {
    "prompt": "prompt|text_prompt|positive_prompt|initial_prompt|instruction|text_input|input_text|user_prompt|text"
    "|prompts|input_prompt|instruction_text|description|caption|tags|additional_prompt",
    "text": "text|gen_text|text_input|input_text|input|script|transcript|prompt",
    "n": r"num_(images|outputs|videos|samples|results|songs)|number_of_(images|videos|outputs)|n|(image|sample)_count",
    "durationSeconds": r"duration|duration_(seconds|secs?|ms)|seconds|seconds_total|total_seconds"
    r"|(video|audio|music|clip)_(duration|length_ms|length_seconds)",
    "extendSeconds": "extend_seconds|extend_duration|extension_duration|duration|duration_seconds|seconds",
    "aspectRatio": rf"aspect_ratio|aspect_ratio\.ratio|ratio|resolution_mode|{_SIZE_FIELDS}",
    "size": _SIZE_FIELDS,
    "targetResolution": "target_resolution|output_resolution|resolution",
    "voice": r"voice|voice_id|voice_name|speaker|speaker_id|preset_voice|voice_settings?\.voice_id",
    "language": "language|language_code|lang",
    "outputFormat": r"output_format|audio_format|audio_settings?\.format|format",
    "upscaleFactor": "upscale_factor|upscaling_factor|scale_factor|scale|upscale|desired_increase|factor",
    "timestamps": "chunk_level|timestamps?|timestamps?_granularity|word_timestamps",
}
_REFERENCE = "(subject_|style_|character_)?ref(erence)?(_image)?|image_ref(erence)?|image_prompt|(style|subject)_image"
_SLOT_FIELDS = {
    "startFrame": "(start|first)_(frame|image|frame_image)|(source_|init_)?image|(image|frame)_1",
    "endFrame": "(end|last|tail)_(frame|image|frame_image)",
    "mask": "mask|mask_image|inpaint_mask",
    "control": "(control|controlnet|control_lora|conditioning|structure)(_image)?",
    "reference": _REFERENCE,
    "referenceVideo": "ref(erence)?_video|(driving_|motion_)?video",
    "referenceAudio": "ref(erence)?_audio|(driven_|driving_)?audio",
    "voiceClone": "(ref|reference|voice|speaker|target_voice|prompt)_(audio|wav)|audio_prompt|voice_sample|speaker"
    "|speaker_reference|voice|audio",
}
_SPECIAL_ROLE = re.compile(r"(^|_)(mask|end|last|tail)(_|$)")
_ORDINAL = re.compile(r"^(first|second|third|fourth)_|_\d+$")
_INVERTED_MASK = re.compile(r"black (pixels|areas|regions) (are|will be) (inpainted|edited|changed|replaced)")
_NAMED_RATIOS = {"square": Fraction(1), "landscape": Fraction(16, 9), "portrait": Fraction(9, 16)}
_PIXELS = 1024 * 1024


class NoField(Exception):
    """The model has no field for an input."""


class BadValue(Exception):
    """The model has a field for an input, but that cannot hold the value."""


class OrderBuilder:
    """Fills in one order. Each field is used once, and values are converted only in ways that keep their meaning."""

    def __init__(self, schema: InputSchema) -> None:
        self.body: dict[str, Any] = {}
        self._schema = schema
        self._taken: set[str] = set()

    def set(self, name: str, value: Any) -> None:
        parent, _, key = name.rpartition(".")
        self._taken |= {name, parent}
        if parent in self._schema.fields:
            self.body[parent] = {**self.body.get(parent, {}), key: value}
        else:
            self.body[name] = value

    def add_named(self, key: str, name: str, value: Any) -> None:
        """Put a value in the field that the user chose, in the form that the field accepts."""
        field = self._schema.fields.get(name)
        spellings = [each for each in _spellings(key, value, field) if not field.problem(each)] if field else []
        self.set(name, spellings[0] if spellings else value)

    def add_value(self, key: str, value: Any) -> None:
        own = f"{re.escape(key)}|{re.escape(to_snake(key))}"
        names = _VALUE_FIELDS.get(key, rf"{own}|\w+_settings?\.({own})")
        files = {file.field.name for file in self._schema.files} if key in _VALUE_FIELDS else ()
        free = [field for name, field in self._schema.fields.items() if name not in self._taken and name not in files]
        fields = _ranked(free, names, lambda field: field.name)
        if key == "text":  # beside a required `prompt`, an optional `text` is something else
            fields.sort(key=lambda field: not field.required)
        for field in fields:
            for spelling in _spellings(key, value, field):
                if not field.problem(spelling):
                    return self.set(field.name, spelling)
        if key in ("size", "aspectRatio") and (ratio := ratio_of(value)):
            sizes = [edges(value)] if key == "size" else _sizes_of(ratio)
            if self._add_edges(f"{key}={value!r}", sizes):
                return None
        if not fields:
            raise NoField(f"it has no field for {key}")
        problem = fields[0].problem(value) or f"{fields[0].name} takes another kind of value"
        if fields[0].choices:
            problem = f"{fields[0].name} takes {json.dumps(fields[0].choices[:20])}"
        raise BadValue(f"it cannot take {key}={value!r:.60} ({problem})")

    def add_files(self, need: AssetNeed, urls: list[str], *, is_only_source: bool) -> None:
        """Add a slot's files. `is_only_source` means that no other slot competes for a field such as `image_urls`."""
        free = [file for file in self._schema.files if file.field.name not in self._taken]
        candidates = _file_fields(need, free, is_only_source)
        for file in candidates:
            if need.slot == "mask" and _INVERTED_MASK.search(file.field.description):
                raise BadValue(f"its {file.field.name} edits where a mask is black, and ours is white there")
            if file.is_list or len(urls) == 1:
                return self.set(file.field.name, file.value(urls))
        for file in candidates:
            family = [each for each in free if _ORDINAL.sub("", each.role) == _ORDINAL.sub("", file.role)]
            if len(family) >= len(urls):
                for each, url in zip(sorted(family, key=_position), urls, strict=False):
                    self.set(each.field.name, each.value([url]))
                return None
        if candidates:
            raise BadValue(f"its {candidates[0].field.name} takes one file, and {need.slot!r} has {len(urls)}")
        raise NoField(f"it has no field for the slot {need.slot!r}")

    def _add_edges(self, input: str, sizes: Sequence[tuple[int, int]]) -> bool:
        """Set `width` and `height`, in the order itself or in an object such as `image_size`, to a size that fits."""
        fields = self._schema.fields
        for parent in [*_SIZE_FIELDS.split("|"), ""]:
            pair = [fields.get(f"{parent}.{edge}".lstrip(".")) for edge in ("width", "height")]
            if not (pair[0] and pair[1]) or (parent or "width") in self._taken:
                continue
            for width, height in sizes:
                if not (pair[0].problem(width) or pair[1].problem(height)):
                    self.set(pair[0].name, width)
                    self.set(pair[1].name, height)
                    # Many of Replicate's models ignore the two unless told to read them.
                    for name in ("aspect_ratio", "size", "resolution"):
                        if name in fields and name not in self._taken and "custom" in fields[name].choices:
                            self.set(name, "custom")
                    return True
            raise BadValue(f"it cannot take {input} ({pair[0].problem(width) or pair[1].problem(height)})")
        return False


def _ranked(items: Iterable[Any], names: str, name_of: Callable[[Any], str]) -> list[Any]:
    """Return the items whose names match the alternatives in `names`, in the order of those alternatives."""
    alternatives = re.findall(r"(?:\\.|\([^()]*\)|[^|])+", names)
    items = list(items)
    return list(dict.fromkeys(item for each in alternatives for item in items if re.fullmatch(each, name_of(item))))


def _file_fields(need: AssetNeed, free: Sequence[FileField], is_only_source: bool) -> list[FileField]:
    kind = need.modality
    fitting = [file for file in free if file.modality in (kind, None)]
    names = _SLOT_FIELDS.get(need.slot, f"{re.escape(role_of(need.slot))}(_{kind})?")
    if need.slot not in _SLOT_FIELDS and is_only_source:
        names += f"|(source_|init_|initial_|base_|first_|img_2_img_)?{kind}(_1)?|"
    named: list[FileField] = _ranked(fitting, names, lambda file: file.role)
    if _SPECIAL_ROLE.search(role_of(need.slot)) or not is_only_source:
        return named
    plain = [file for file in fitting if (file.modality or not file.role) and not _SPECIAL_ROLE.search(file.role)]
    required = [file for file in plain if file.field.required]
    others = required if len(required) == 1 else []
    if need.required and len(plain) == 1:
        others = plain
    elif need.slot == "reference":
        # A lone optional `image` is a picture to edit or a first frame, unless it says otherwise.
        others += [it for it in plain if it.role == "image" and (it.is_list or "reference" in it.field.description)]
    return sorted(dict.fromkeys([*named, *others]), key=lambda file: not file.field.required)


def _position(file: FileField) -> tuple[int, str]:
    ordinals = ("first", "second", "third", "fourth")
    number = re.search(r"\d+$", file.role)
    word = file.role.partition("_")[0]
    return int(number[0]) if number else ordinals.index(word) + 1 if word in ordinals else 0, file.role


def _spellings(key: str, value: Any, field: SchemaField) -> Iterator[Any]:
    """Yield the equivalent forms of a value that a field might accept."""
    for form in _FORMS.get(key, _plain_forms)(value, field):
        yield from (choice for choice in field.choices if str(choice).lower() == str(form).lower())
        yield form


def _plain_forms(value: Any, field: SchemaField) -> Iterator[Any]:
    yield value
    if isinstance(value, int | float) and not isinstance(value, bool):
        yield str(value)
    elif isinstance(value, str) and re.fullmatch(r"-?\d{1,18}(\.\d+)?", value):
        yield float(value) if "." in value else int(value)


def _duration_forms(value: Any, field: SchemaField) -> Iterator[Any]:
    try:
        seconds = float(str(value).removesuffix("s"))
    except ValueError:
        yield value  # such as "auto"
        return
    in_ms = field.name.endswith("_ms") or "millisecond" in field.description
    if not in_ms and "frames" in field.description and "second" not in field.description:
        return
    amount = round(seconds * 1000, 6) if in_ms else seconds
    number = int(amount) if amount.is_integer() else amount
    texts = [str(number), f"{number}s"]
    yield from [number, *(texts[::-1] if str(field.keyword("default")).endswith("s") else texts)]


def _ratio_forms(value: Any, field: SchemaField) -> Iterator[Any]:
    if value in field.choices or (ratio := ratio_of(value)) is None:  # such as "auto", or a word of the model's
        yield value
        return
    if "ratio" in field.name and not field.choices and field.keyword("type") == "string":
        yield str(value)
    fitting = [choice for choice in field.choices if ratio_of(choice) == ratio]
    # Of several sizes in one ratio, the model's default; else what its page would show first, not its smallest.
    yield from sorted(fitting, key=lambda choice: (choice != field.keyword("default"), choice == "square"))


def _size_forms(value: Any, field: SchemaField) -> Iterator[Any]:
    if ratio_of(value) is None or value in field.choices:
        yield value
    elif field.choices or field.name != "resolution":  # which as free text means the likes of 720p
        signs = "*x" if "*" in str(field.keyword("default")) else "x*"
        yield from (sign.join(map(str, edges(value))) for sign in signs)


def _format_forms(value: Any, field: SchemaField) -> Iterator[Any]:
    detailed = [choice for choice in field.choices if str(choice).startswith(f"{value}_")]  # such as mp3_44100_128
    yield from [value, *sorted(detailed, key=lambda choice: choice != field.keyword("default"))]


_FORMS: Mapping[str, Callable[[Any, SchemaField], Iterable[Any]]] = {
    "durationSeconds": _duration_forms,
    "extendSeconds": _duration_forms,
    "aspectRatio": _ratio_forms,
    "size": _size_forms,
    "outputFormat": _format_forms,
    "targetResolution": lambda value, _: [value, "2160p"] if value == "4k" else [value],
    "language": lambda tag, field: [tag, language_code(tag)] if field.choices else [language_code(tag)],
    "upscaleFactor": lambda factor, _: [factor, str(factor), f"{factor}x", f"x{factor}"],
    "timestamps": lambda level, field: [level == "word" if field.name == "word_timestamps" else level],
}


def ratio_of(choice: Any) -> Fraction | None:
    """Return the ratio that a value such as `16:9`, `1280x720`, `portrait_16_9` or `square_hd` stands for."""
    text = str(choice).lower()
    if numbers := re.fullmatch(r"([a-z]*)_?([1-9]\d*)\s*[:x*_]\s*([1-9]\d*)", text):
        ratio = Fraction(int(numbers[2]), int(numbers[3]))
        return min(ratio, 1 / ratio) if numbers[1] == "portrait" else ratio
    return _NAMED_RATIOS.get("square" if text == "square_hd" else text)


def _sizes_of(ratio: Fraction) -> list[tuple[int, int]]:
    """Return the sizes with exactly this ratio and edges that are multiples of 16, nearest to one megapixel first."""
    across, down = ratio.numerator * 16, ratio.denominator * 16
    sizes = [(across * scale, down * scale) for scale in range(1, max(2, 4096 // max(across, down) + 1))]
    return sorted(sizes, key=lambda size: abs(math.log(size[0] * size[1] / _PIXELS)))
