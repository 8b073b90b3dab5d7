class UnstickError(Exception):
    """A problem that the user can mend; the message says how."""


class UsageError(UnstickError):
    """The call is wrong."""


class MissingCompilerError(UnstickError):
    """The compiler is not installed."""


class CompileError(UnstickError):
    """The code does not compile. The message is the compiler's own."""
