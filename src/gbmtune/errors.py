"""The errors that gbmtune raises on purpose. Each message is one line: the cause, the value found and the fix."""


class GbmtuneError(Exception):
    """Base of every error that is meant for the user."""


class InputError(GbmtuneError, ValueError):
    """A table, option or config cannot be used as given."""


class ModelFileError(GbmtuneError):
    """A model file is absent, damaged or from a newer release."""


class StoreError(GbmtuneError):
    """The study's record cannot be read or written."""
