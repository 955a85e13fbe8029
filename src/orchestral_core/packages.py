"""Installed pattern packages. Listing them runs none of their code, and one is imported only when the host names it."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Literal

from ._base.errors import ManifestError, MissingExtraError
from ._patterns.manifest import ManifestResult
from ._patterns.registry import PatternRegistry

__all__ = ["PatternPackage", "list_packages", "load_package"]

_ENTRY_POINT_GROUP = "orchestral.patterns"


@dataclass(frozen=True, order=True)
class PatternPackage:
    """An entry point that names a module with a `MANIFEST`, and the distribution that declares it."""

    name: str
    module: str
    distribution: str
    version: str


def list_packages() -> list[PatternPackage]:
    """The installed pattern packages, by name."""
    return sorted(
        PatternPackage(entry.name, entry.value, entry.dist.name, entry.dist.version)
        for entry in entry_points(group=_ENTRY_POINT_GROUP)
        if entry.dist is not None
    )


def load_package(
    registry: PatternRegistry,
    name: str,
    ops: object = None,
    *,
    only: Collection[str] | None = None,
    missing_ops: Literal["throw", "skip"] = "throw",
) -> ManifestResult:
    """Import the package of this name and register its patterns, as `PatternRegistry.add_from_manifest` does."""
    package = _find(name)
    try:
        module = EntryPoint(package.name, package.module, _ENTRY_POINT_GROUP).load()
    except MissingExtraError:
        raise
    except Exception as error:
        message = f"{package.module} cannot be imported ({error!r}). Reinstall or update {package.distribution}."
        raise ManifestError(message, code="PACKAGE_IMPORT_FAILED") from error
    if not hasattr(module, "MANIFEST"):
        raise ManifestError(f"{package.module} has no MANIFEST. Point the entry point {name!r} at the module with one.")
    return registry.add_from_manifest(module.MANIFEST, module, ops, only=only, missing_ops=missing_ops)


def _find(name: str) -> PatternPackage:
    installed = list_packages()
    found = [package for package in installed if package.name == name]
    if not found:
        names = ", ".join(package.name for package in installed) or "none"
        message = f"no pattern package is named {name!r}. Install it, or choose from those installed: {names}."
        raise ManifestError(message, code="PACKAGE_NOT_FOUND")
    if len(found) > 1:
        # Taking the first would let any distribution answer for another's name.
        claimants = " and ".join(package.distribution for package in found)
        message = f"{claimants} each declare the pattern package {name!r}. Uninstall all but one."
        raise ManifestError(message, code="PACKAGE_NAME_CONFLICT")
    return found[0]
