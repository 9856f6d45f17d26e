"""The errors that a user can cause. Each message names the cause and the fix."""


class LmtoolError(Exception):
    """The base of every error that lmtool raises on purpose."""


class InputError(LmtoolError, ValueError):
    """An argument, a setting or a text file that cannot be used as given."""


class ModelError(LmtoolError):
    """A model file that is missing, damaged, foreign or too new."""


class DeviceError(LmtoolError):
    """A device that is missing or out of memory."""


class RunError(LmtoolError):
    """A training run that cannot start, go on, be read or be exported."""
