"""The `orchestral` command. It needs the `cli` extra."""

import gc

__all__ = ["main"]

_ALLOCATIONS_PER_COLLECTION = 50_000


def main() -> None:
    """Run the command line. Commands fail by raising, and the error is reported here."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)  # imports create many objects and almost no garbage
    try:
        from orchestral_core import needs_extra

        from .._signals import stopping_on_hangup
        from ._report import errors_as_one_line
        from ._streams import outlive_readers

        outlive_readers()
        with errors_as_one_line(), stopping_on_hangup():
            with needs_extra("cli"):
                from ._app import app

            app(prog_name="orchestral")
    finally:
        gc.set_threshold(*thresholds)
