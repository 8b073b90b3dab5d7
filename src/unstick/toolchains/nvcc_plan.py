"""Reads the plan that `nvcc --dryrun` prints. Steps are linked by their files, never by their order."""

import os
import re
import shlex
from typing import NamedTuple

from unstick.errors import UnstickError
from unstick.toolchains import launch

_ASSIGNMENT = re.compile(r"(\w+)=(.*)")
_REDIRECTION = re.compile(r"\s+>\s*\S.*_stdout 2>.*_stderr\s*$")
_TAKES_A_FILE = ("-o", "-include", "-imacros", "-MF")


class Step(NamedTuple):
    stage: str
    argv: list[str]

    @property
    def output(self) -> str | None:
        return launch.option_value(self.argv, "-o", "-olto")

    @property
    def operands(self) -> list[str]:
        """The words that may be input files."""
        pairs = zip(self.argv, self.argv[1:], strict=False)
        return [word for before, word in pairs if not word.startswith("-") and before not in _TAKES_A_FILE]


class Plan(NamedTuple):
    environment: dict[str, str]
    steps: list[Step]

    def chains(self) -> list[list[Step]]:
        """For each piece of device code, the steps from its source to its last device stage."""
        chains = [self.chain(step) for step in self.steps if step.stage in ("cicc", "ptxas")]
        return [chain for chain in chains if not any(chain[-1] in other[:-1] for other in chains)]

    def chain(self, last: Step) -> list[Step]:
        makers = {step.output: step for step in self.steps}
        chain = [last]
        while maker := next((makers[word] for word in chain[0].operands if word in makers), None):
            if maker in chain:
                break
            chain.insert(0, maker)
        return chain

    def host_front_end(self, cicc: Step) -> list[Step]:
        """cudafe++, and what it needs, for the source that this cicc compiles."""
        module = launch.option_value(cicc.argv, "--module_id_file_name")
        for step in self.steps:
            if step.stage == "cudafe++" and launch.option_value(step.argv, "--module_id_file_name") == module:
                return self.chain(step)
        return []


def read_plan(printed: str) -> Plan:
    environment: dict[str, str] = {}
    steps = []
    for line in printed.split("\n"):
        if not line.startswith("#$ ") or line.startswith(("#$ --", "#$ rm ")):
            continue
        if assignment := _ASSIGNMENT.fullmatch(line[3:]):
            environment[assignment[1]] = assignment[2]
            continue
        try:
            argv = shlex.split(_REDIRECTION.sub("", line[3:]))
        except ValueError as error:
            raise UnstickError(f"cannot read this step of nvcc's plan ({error}): {line[3:]}") from error
        if argv:
            argv[0] = re.sub(r"\$(\w+)", lambda name: environment.get(name[1], name[0]), argv[0])
            steps.append(Step(_stage(argv), [word.replace("\\$", "$") for word in argv]))
    return Plan(environment, steps)


def _stage(argv: list[str]) -> str:
    if "-E" in argv:
        return launch.PREPROCESSOR
    return launch.HOST_COMPILER if "-c" in argv and "-x" in argv else os.path.basename(argv[0])
