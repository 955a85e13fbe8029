"""The `orchestral` command. It needs the `cli` extra."""

from orchestral_core import needs_extra

from ._report import errors_as_one_line

__all__ = ["main"]


def main() -> None:
    """Run the command line. A command fails by raising: the error is reported here."""
    with errors_as_one_line():
        with needs_extra("cli"):
            from ._app import app

        app(prog_name="orchestral")
