"""Finds and loads installed pattern packages.

Listing packages runs none of their code. A package is imported only when you load it by name.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from ._base.errors import ManifestError, MissingExtraError
from ._patterns.manifest import ManifestResult, OrchestralManifestPattern, manifest_entries
from ._patterns.registry import PatternRegistry

__all__ = ["PatternPackage", "list_packages", "load_package", "read_manifest"]

_ENTRY_POINT_GROUP = "orchestral.patterns"
_MANIFEST_FILE = "orchestral.json"


@dataclass(frozen=True, order=True)
class PatternPackage:
    """An installed pattern package: its entry point's name and module, and the distribution that provides it."""

    name: str
    module: str
    distribution: str
    version: str
    patterns: tuple[OrchestralManifestPattern, ...] | None = field(default=None, compare=False)
    """The patterns in its `orchestral.json`, or `None` if that file is missing or invalid."""


def list_packages() -> list[PatternPackage]:
    """Return the installed pattern packages, sorted by name, without importing them."""
    return sorted(
        PatternPackage(entry.name, entry.value, entry.dist.name, entry.dist.version, _listed(entry.value))
        for entry in entry_points(group=_ENTRY_POINT_GROUP)
        if entry.dist is not None
    )


def read_manifest(package: str) -> dict[str, Any]:
    """Read the `orchestral.json` of a package such as `acme.patterns`, without importing the package.

    Raises:
        ManifestError: If the file is missing or invalid.
    """
    path = _manifest_path(package)
    if path is None:
        raise ManifestError(f"{package} has no {_MANIFEST_FILE}. Put one in the package's folder.")
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ManifestError(f"{path} cannot be read as JSON ({error}). Correct it.") from None
    manifest_entries(manifest)
    return manifest


def load_package(
    registry: PatternRegistry,
    name: str,
    ops: object = None,
    *,
    only: Collection[str] | None = None,
    missing_ops: Literal["throw", "skip"] = "throw",
) -> ManifestResult:
    """Import the pattern package with this entry point name, and register its patterns.

    The other arguments are those of `PatternRegistry.add_from_manifest`.

    Raises:
        ManifestError: If the package is not installed, cannot be imported, or has no valid manifest.
    """
    package = _find(name)
    manifest = read_manifest(package.module) if _manifest_path(package.module) else None
    try:
        module = EntryPoint(package.name, package.module, _ENTRY_POINT_GROUP).load()
    except MissingExtraError:
        raise
    except Exception as error:
        message = f"{package.module} cannot be imported ({error!r}). Reinstall or update {package.distribution}."
        raise ManifestError(message, code="PACKAGE_IMPORT_FAILED") from error
    if manifest is None and not hasattr(module, "MANIFEST"):
        remedy = f"Point the entry point {name!r} at a module that has one."
        raise ManifestError(f"{package.module} has neither {_MANIFEST_FILE} nor a MANIFEST. {remedy}")
    return registry.add_from_manifest(manifest or module.MANIFEST, module, ops, only=only, missing_ops=missing_ops)


def _manifest_path(package: str) -> Path | None:
    top, *inner = package.split(".")
    try:
        spec = find_spec(top)  # a dotted name would make find_spec import the parent packages
    except (ImportError, ValueError):
        return None
    folders = (spec and spec.submodule_search_locations) or ()
    return next((path for folder in folders if (path := Path(folder, *inner, _MANIFEST_FILE)).is_file()), None)


def _listed(package: str) -> tuple[OrchestralManifestPattern, ...] | None:
    try:
        return tuple(manifest_entries(read_manifest(package)))
    except ManifestError:  # one broken package must not hide the others; loading it reports the cause
        return None


def _find(name: str) -> PatternPackage:
    installed = list_packages()
    found = [package for package in installed if package.name == name]
    if not found:
        names = ", ".join(package.name for package in installed) or "none"
        message = f"no pattern package is named {name!r}. Install it, or choose from those installed: {names}."
        raise ManifestError(message, code="PACKAGE_NOT_FOUND")
    if len(found) > 1:
        # Picking the first would let any distribution hijack another's name.
        claimants = " and ".join(package.distribution for package in found)
        message = f"{claimants} each declare the pattern package {name!r}. Uninstall all but one."
        raise ManifestError(message, code="PACKAGE_NAME_CONFLICT")
    return found[0]
