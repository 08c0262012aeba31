"""The one exception that means "fix your input"."""


class InputError(ValueError):
    """A file, table or setting that medrot refuses. The message names it and gives the cause."""
