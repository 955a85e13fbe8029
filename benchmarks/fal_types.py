"""The endpoint types of the npm package `@fal-ai/client`, as the OpenAPI documents that they were generated from."""

import json
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path

_TYPE = re.compile(r"^export type (\w+) = (?:\{\n(.*?)^\};|([^\n]*);)", re.MULTILINE | re.DOTALL)
_PROPERTY = re.compile(r'(?:^    /\*\*\n(.*?)^     \*/\n)?^    "?([\w-]+)"?(\??): ([^\n]*);$', re.MULTILINE | re.DOTALL)
_ENDPOINT = re.compile(r'"([^"]+)": \{\s+input: (\w+);\s+output: (\w+);')
_DEFAULT = re.compile(r"\s*Default value: `(.*)`$", re.DOTALL)


def download(version):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["npm", "pack", "--silent", f"@fal-ai/client@{version}"], cwd=folder, check=True, stdout=subprocess.PIPE
        )
        with tarfile.open(next(Path(folder).iterdir())) as package:
            return package.extractfile("package/src/types/endpoints.d.ts").read().decode()


def read_types(source):
    """The JSON Schema of each type by name, and the names of each endpoint's input and output."""
    types, _, endpoints = source.partition("export type EndpointTypeMap")
    found = _TYPE.findall(types)
    names = {name for name, _, _ in found}
    schemas = {name: _object(body, names) for name, body, alias in found if not alias}
    schemas |= {name: schemas.get(alias) or _schema(alias, names) for name, _, alias in found if alias}
    return schemas, {id: (input, output) for id, input, output in _ENDPOINT.findall(endpoints)}


def _object(body, names):
    properties, required = {}, []
    for comment, name, optional, text in _PROPERTY.findall(body):
        description = re.sub(r"^ +\* ?", "", comment, flags=re.MULTILINE).strip()
        properties[name] = _schema(text, names) | {"description": _DEFAULT.sub("", description)}
        if default := _DEFAULT.search(description):
            try:
                properties[name]["default"] = json.loads(default[1])
            except ValueError:
                properties[name]["default"] = default[1]
        required += [] if optional else [name]
    return {"type": "object", "properties": properties, "required": required}


def _schema(text, names):
    # fal's schemas give a file as a plain string, so the test is no easier than the real thing.
    members = re.findall(r'"[^"]*"|Array<(?:[^<>]|<[^<>]*>)*>|[\w.-]+', text.replace("string | Blob | File", "string"))
    choices = [member[1:-1] for member in members if member.startswith('"')]
    branches = [{"type": "string", "enum": choices}] if choices else []
    for member in members:
        if member.startswith("Array<"):
            branches.append({"type": "array", "items": _schema(member[6:-1], names)})
        elif member in ("string", "number", "boolean"):
            branches.append({"type": member})
        elif member in names:
            branches.append({"$ref": f"#/components/schemas/{member}"})
        elif not member.startswith('"'):
            branches.append({})
    return branches[0] if len(branches) == 1 else {"anyOf": branches} if branches else {}
