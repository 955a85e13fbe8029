"""Where `orchestral.toml` is. Commands ask before they know whether they need the slow imports of `config`."""

import os
from pathlib import Path

FILE_NAME = "orchestral.toml"


def find_file(path: str | os.PathLike[str] | None = None) -> Path | None:
    """The file that is named, or else the current folder's. Parent folders are not searched: they may be another's."""
    if named := path or os.environ.get("ORCHESTRAL_CONFIG"):
        return Path(named).expanduser()
    return Path(FILE_NAME) if os.path.lexists(FILE_NAME) else None
