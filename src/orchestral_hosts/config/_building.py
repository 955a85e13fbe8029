"""Builds a runtime from validated settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestral_core import JobStore, MediaStore
from orchestral_core.memory import InMemoryMediaStore
from orchestral_core.packages import list_packages, load_package
from orchestral_runtime import DirectoryMediaStore, InlineRuntime

from .._config_file import FILE_NAME, find_file
from ._models import build_models
from ._policy import build_policy
from ._reading import ConfigFile
from ._settings import nearest

_POSTGRES_VARIABLE = "ORCHESTRAL_POSTGRES_URL"


def load_runtime(
    path: str | os.PathLike[str] | None = None, overrides: Mapping[str, Any] | None = None, **options: Any
) -> InlineRuntime:
    """Build a runtime from an `orchestral.toml` file.

    Environment variables override the file, and `overrides` take precedence over both. By default, the runtime parks
    jobs that ask a question.

    Args:
        path: The file. It defaults to `$ORCHESTRAL_CONFIG`, or else `orchestral.toml` in the current folder.
        overrides: Values by dotted key, such as `{"limits.budget": 2}`.
        **options: Arguments of `InlineRuntime`. Each replaces the value that the file would provide.

    Raises:
        InputError: With the code `CONFIG_NOT_FOUND` if the file cannot be read, or `CONFIG_INVALID` if it is wrong.
    """
    config = ConfigFile(find_file(path) or Path(FILE_NAME), overrides or {})
    if "router" not in options:
        options["models"] = list(options["models"]) if "models" in options else build_models(config)
    if "policy" not in options:
        options["policy"] = build_policy(config, options.get("models", ()))
    for name, build in (("store", _job_store), ("media", _media_store), ("engine", _engine)):
        if name not in options:
            options[name] = build(config)
    options.setdefault("ask_user", "park")
    runtime = InlineRuntime(**options)
    _register_patterns(config, runtime)
    return runtime


def load_stores(path: Path, overrides: Mapping[str, Any]) -> InlineRuntime:
    """Return a runtime that has the file's stores, but no models or patterns. It starts quickly, and can only read."""
    config = ConfigFile(path, overrides)
    return InlineRuntime(store=_job_store(config), media=InMemoryMediaStore(), take_over=False)


def _job_store(config: ConfigFile) -> JobStore:
    stores = config.settings.stores
    if stores.jobs == "sqlite":
        from orchestral_runtime.sqlite import SqliteJobStore

        return SqliteJobStore(config.resolve(stores.folder) / "jobs.db")
    # The file must not set the address, because libpq would send PGPASSWORD to whichever host it named.
    if not (url := os.environ.get(_POSTGRES_VARIABLE)):
        raise config.mistake(["stores", "jobs"], f"set {_POSTGRES_VARIABLE} to the database's URL.")
    from orchestral_adapters.postgres import PostgresJobStore

    return PostgresJobStore(url)


def _media_store(config: ConfigFile) -> MediaStore:
    stores = config.settings.stores
    if stores.media is None:
        return DirectoryMediaStore(config.resolve(stores.folder) / "media")
    scheme, is_url, rest = stores.media.partition("://")
    if not is_url:
        return DirectoryMediaStore(config.resolve(stores.media))
    if scheme != "s3":
        raise config.mistake(
            ["stores", "media"], "use a folder or s3://BUCKET, and set any custom server in AWS_ENDPOINT_URL."
        )
    from orchestral_adapters.s3 import S3MediaStore

    bucket, _, prefix = rest.partition("/")
    with config.blaming("stores", "media"):
        return S3MediaStore(bucket, prefix=prefix) if prefix else S3MediaStore(bucket)


def _engine(config: ConfigFile) -> object:
    temporal = config.settings.temporal
    if temporal.address is None:
        if temporal.model_fields_set:
            raise config.mistake(["temporal"], "set the server's address too.")
        return None
    from ..temporal import TemporalEngine

    with config.blaming("temporal", "address"):
        return TemporalEngine(temporal.address, namespace=temporal.namespace, queue=temporal.queue)


def _register_patterns(config: ConfigFile, runtime: InlineRuntime) -> None:
    """Register the patterns. A file can name only installed packages, so it cannot run code from its own folder."""
    from orchestral_patterns.atomics import utility_patterns  # the catalog is slow to import

    from .._shipped import register_shipped

    ops = register_shipped(runtime)
    for pattern in utility_patterns():
        if pattern.id in config.settings.models:
            runtime.registry.register(pattern)
    if not config.settings.packages:
        return
    installed = {package.name: package for package in list_packages()}
    for name in dict.fromkeys(config.settings.packages):
        if name not in installed:
            raise config.mistake(["packages"], f"no installed package is named {name}. {nearest(name, installed)}")
        if installed[name].distribution != "orchestral-python":
            with config.blaming("packages"):
                load_package(runtime.registry, name, ops)
