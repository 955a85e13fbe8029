"""`orchestral init`: write a commented `orchestral.toml`."""

from importlib.resources import files
from pathlib import Path

from orchestral_core import InputError

from .._config_file import FILE_NAME


def init() -> None:
    """Write orchestral.toml in this folder. By default it uses a local voice, which needs no API key."""
    template = files(__package__).joinpath("orchestral.template.toml").read_bytes()
    try:
        with Path(FILE_NAME).open("xb") as file:
            file.write(template)
    except FileExistsError:
        raise InputError(f"{FILE_NAME} exists. Edit it, or move it away first.", code="CONFIG_EXISTS") from None
    print(f'Wrote {FILE_NAME}. Add your models to it, or try:\n  orchestral run text-to-speech text="Hello there."')
