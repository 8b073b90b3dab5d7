class UnstickError(Exception):
    """A problem that the user can mend; the message says how."""


FULL_DISK_ADVICE = "; free some, or set TMPDIR to a larger disk"


class UsageError(UnstickError):
    """The call is wrong."""


class MissingCompilerError(UnstickError):
    """The compiler is not installed."""


class CompileError(UnstickError):
    """The code does not compile. The message is the compiler's own."""
