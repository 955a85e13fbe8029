"""The policy's limits on the size and the depth of an input."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from pydantic import BaseModel

from orchestral_core import InputError, Policy

_CONTAINERS = (dict, list, tuple)


def check_limits(input: Any, policy: Policy) -> None:
    """Reject a value that is too deep, or whose JSON is certain to be too large, before serializing it.

    A shared part is visited once per level, so checking a few lists that would expand to gigabytes is cheap.
    """
    least_bytes, limit, is_object = -1, policy.max_input_bytes, type(input) is dict
    level: Iterable[tuple[Any, int]] = [(input if is_object else (input,), 1)]
    for _ in range(policy.max_input_depth + (not is_object)):
        below: dict[int, tuple[Any, int]] = {}
        for parent, times in level:
            least_bytes += 2 * len(parent) * times
            if least_bytes > limit:
                raise too_large(policy)
            for child in chain(parent, parent.values()) if isinstance(parent, dict) else parent:
                if isinstance(child, str):
                    least_bytes += len(child) * times
                elif isinstance(child, int):
                    least_bytes += child.bit_length() // 5 * times
                elif seen := below.get(id(child)):
                    below[id(child)] = (seen[0], seen[1] + times)
                elif isinstance(child, _CONTAINERS):
                    below[id(child)] = (child, times)
                elif isinstance(child, BaseModel):
                    below[id(child)] = (_written_values(child), times)
        if least_bytes > limit:
            raise too_large(policy)
        if not below:
            return
        level = below.values()
    depth = policy.max_input_depth
    message = f"the input is nested more than {depth} levels deep, or contains itself. Flatten it."
    raise InputError(message, code="INPUT_TOO_DEEP", details={"maxDepth": depth})


def too_large(policy: Policy) -> InputError:
    message = f"the input is over {policy.max_input_bytes:,} bytes. Pass media as assets, or raise max_input_bytes."
    return InputError(message, code="INPUT_TOO_LARGE", details={"maxBytes": policy.max_input_bytes})


def _written_values(model: BaseModel) -> list[Any]:
    fields = type(model).__pydantic_fields__
    return [value for name, value in model if value is not None and not (name in fields and fields[name].exclude)]
