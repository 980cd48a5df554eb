"""Errors that the user can act on. The command line prints them without a traceback."""


class CPPOError(Exception):
    """Base class of the package's errors."""


class InputError(CPPOError, ValueError):
    """A file, array or setting is invalid. The message names the file, field and row where they exist."""


class DivergenceError(CPPOError, ArithmeticError):
    """A value estimate exceeds its bound, or a loss is not finite."""
