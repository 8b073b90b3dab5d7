"""Chooses the toolchain module for a command."""

import importlib
import os
import re
from typing import cast

from unstick.errors import UsageError
from unstick.process.run import run
from unstick.process.supervise import Limits
from unstick.toolchains.base import Toolchain
from unstick.toolchains.launch import DRIVERS, LIBRARIES


def load(name: str) -> Toolchain:
    return cast(Toolchain, importlib.import_module(f"unstick.toolchains.{name}"))


def known_by_name(program: str) -> str | None:
    if (name := os.path.basename(program)) in LIBRARIES:
        return name
    words = re.split(r"[^a-z]+", name)
    return next((DRIVERS[word] for word in words if word in DRIVERS), None)


def recognise(program: str) -> str:
    """By its name, or, for a script of any name, by what it says that it is."""
    name = known_by_name(program)
    if not name:
        banner = run([program, "--version"], limits=Limits(wall=10)).text
        name = next(
            (module for driver, module in DRIVERS.items() if re.search(rf"\b{re.escape(driver)}\b", banner)), None
        )
    if not name:
        raise UsageError(f"{program} is not a compiler that unstick knows ({', '.join([*DRIVERS, *LIBRARIES])})")
    return name
