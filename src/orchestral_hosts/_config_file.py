"""Finds `orchestral.toml`. It is separate from `config`, so that commands can use it without the slow imports."""

import os
from pathlib import Path

FILE_NAME = "orchestral.toml"


def find_file(path: str | os.PathLike[str] | None = None) -> Path | None:
    """Return the named config file, or else the current folder's. Parent folders may be untrusted, so are skipped."""
    if named := path or os.environ.get("ORCHESTRAL_CONFIG"):
        return Path(named).expanduser()
    return Path(FILE_NAME) if os.path.lexists(FILE_NAME) else None
