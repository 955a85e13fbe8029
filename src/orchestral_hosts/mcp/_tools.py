"""The tools that the server offers in addition to the catalog's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mcp import types
from pydantic import BaseModel, Field

from orchestral_core import ToolDescriptor, to_json_schema
from orchestral_core._internal import FIND_PATTERN_TOOL_NAME

GET_JOB, ANSWER_QUESTION, CANCEL_JOB, ADD_FILE = "get_job", "answer_question", "cancel_job", "add_file"

INSTRUCTIONS = (
    "These tools make and change images, video, speech and text with paid models, under a budget. Media is named by "
    "handles such as image_1. A long job gives JOB_RUNNING and a job_id: go on with get_job. A job that gives "
    "JOB_PAUSED has questions for the user. Tell the user where the files of a result are."
)


class JobInput(BaseModel):
    job_id: str = Field(description="From an earlier result.")


class AnswerInput(BaseModel):
    question_id: str = Field(description="From the questions of a JOB_PAUSED result.")
    # List the types explicitly, because some clients reject an untyped property or send it as a string.
    answer: dict[str, Any] | list[Any] | str | int | float | bool = Field(description="In the question's shape.")


class FileInput(BaseModel):
    path: str = Field(min_length=1, description="The file's path, or its name within one of the folders.")


def list_tools(catalog: Sequence[ToolDescriptor], folders: Sequence[Path], model_answers: bool) -> list[types.Tool]:
    own: list[tuple[str, str, type[BaseModel]]] = [
        (GET_JOB, "Wait a while for a job, and get its result, its questions or its progress.", JobInput),
        (CANCEL_JOB, "Stop a job. Its finished steps are kept.", JobInput),
    ]
    if model_answers:
        description = (
            "Give the user's answer to a job's question, and wait for the job. An answer may spend their money: show "
            "them the question, and never choose for them unless they asked you to."
        )
        own.append((ANSWER_QUESTION, description, AnswerInput))
    if folders:
        where = ", ".join(map(str, folders))
        own.append((ADD_FILE, f"Get a handle for one of the user's images, sounds or videos in {where}.", FileInput))
    described = [(tool.name, tool.description, tool.input_schema) for tool in catalog]
    described += [(name, description, to_json_schema(inputs)) for name, description, inputs in own]
    return [
        types.Tool(name=name, description=description, input_schema=schema, annotations=_hints(name))
        for name, description, schema in described
    ]


def _hints(name: str) -> types.ToolAnnotations | None:
    """Mark read-only tools, which clients may call without asking. `get_job` is not one, as it can continue a job."""
    return types.ToolAnnotations(read_only_hint=True) if name == FIND_PATTERN_TOOL_NAME else None
