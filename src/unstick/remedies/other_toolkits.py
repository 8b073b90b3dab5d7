"""Another installed release, in case the slow compile is a fault of this one."""

from collections.abc import Iterator

from unstick.remedies.candidate import Candidate
from unstick.toolchains import toolkits
from unstick.trials.capture import Capture
from unstick.trials.records import Change


def propose(capture: Capture) -> Iterator[Candidate]:
    """The newest, which has most fixes, and the one just before the user's, which lacks what theirs broke."""
    _, program = toolkits.program_of(capture.command.argv)
    if program not in toolkits.PROGRAMS:
        return
    own = toolkits.numbers(capture.survey.version)
    usable = [(it, path) for it in toolkits.installed() if (path := it.nvcc if program == "nvcc" else it.ptxas)]
    newer = [found for found in usable if toolkits.numbers(found[0].version) > own]
    older = [found for found in usable if toolkits.numbers(found[0].version) < own]
    for chosen, move, cure in ((newer, "upgrading", "An upgrade"), (older, "going back", "The older release")):
        for toolkit, path in chosen[-1:]:
            note = f"{cure} alone cures this compile. Other kernels may change: `unstick compare --toolkit` shows how."
            yield Candidate(f"{move} to CUDA {toolkit.version}", "toolkit", Change(compiler=path), notes=(note,))
