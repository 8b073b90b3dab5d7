"""Installs NVIDIA's compilers side by side, without root. A toolkit is either wholly there or not at all."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from unstick.errors import UnstickError, UsageError
from unstick.process.run import run
from unstick.toolchains import toolkits
from unstick.toolchains.toolkits import Toolkit

# The releases known when this was written. A later one is installed by its number all the same.
RELEASES = (
    *("11.7", "11.8", "12.0", "12.1", "12.2", "12.3", "12.4", "12.5", "12.6", "12.8", "12.9"),
    *("13.0", "13.1", "13.2", "13.3", "13.4", "13.5"),
)
_STAGING = ".partial-"
_FIRST_BUILD_NUMBER = 10  # 13.0.2 is an update of the toolkit, and 13.0.88 a build of the compiler


def install(version: str, ptxas_only: bool = False, progress: Callable[[str], None] = lambda message: None) -> Toolkit:
    numbers = toolkits.numbers(version)
    if not toolkits.VERSION.fullmatch(version) or len(numbers) < 2:
        raise UsageError(f"{version!r} is not a release such as 12.9")
    if numbers < (11, 7):
        raise UsageError("releases before 11.7 cannot be installed; give --toolkit the path of one that you have")
    ptxas_only = (ptxas_only and numbers < (13,)) or numbers < (12,)
    with _store() as store:
        home = store / version
        if (known := _installed_as(version)) and (known.nvcc or ptxas_only):
            return known
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=store) as staging:
            progress(f"downloading CUDA {version}")
            staged = Path(staging, "toolkit")
            if numbers < (13,) and not ptxas_only:
                _from_conda_forge(version, staged)
            else:
                _from_pypi(version, staged)
            if not toolkits.at_path(str(staged)).nvcc and not ptxas_only:
                raise UnstickError(f"the packages of CUDA {version} hold no nvcc")
            if home.exists():
                home.rename(Path(staging, "replaced"))
            staged.rename(home)
    return replace(toolkits.at_path(str(home)), installed_as=version)


def install_if_missing(version_or_path: str, progress: Callable[[str], None] = lambda message: None) -> None:
    is_version = toolkits.VERSION.fullmatch(version_or_path)
    if is_version and not any(toolkit.is_called(version_or_path) for toolkit in toolkits.installed()):
        install(version_or_path, progress=progress)


def remove(version: str) -> Toolkit:
    """Only what `install` put there."""
    named = [toolkit for toolkit in toolkits.installed() if toolkit.is_called(version)]
    own = [it for it in named if it.installed_as == version] or [it for it in named if it.installed_as]
    if not own:
        where = f"; the one at {os.path.dirname(named[0].ptxas)} came from elsewhere and is left alone" if named else ""
        raise UsageError(f"unstick has installed no CUDA {version}{where}")
    if own[1:]:
        raise UsageError(f"{version} could mean {' or '.join(it.installed_as or '' for it in own)}; name one")
    with _store() as store, tempfile.TemporaryDirectory(prefix=_STAGING, dir=store) as staging:
        (store / (own[0].installed_as or version)).rename(Path(staging, "removed"))
    return own[0]


def _installed_as(version: str) -> Toolkit | None:
    return next((toolkit for toolkit in toolkits.installed() if toolkit.installed_as == version), None)


@contextlib.contextmanager
def _store() -> Iterator[Path]:
    """Held by one process at a time, which clears away what a killed one left."""
    store = Path(toolkits.store())
    store.mkdir(parents=True, exist_ok=True)
    with open(store / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for leftover in store.glob(f"{_STAGING}*"):
            shutil.rmtree(leftover)
        yield store


def _from_pypi(version: str, home: Path) -> None:
    major, minor, *rest = toolkits.numbers(version)
    toolkit = "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]"
    if major < 13:
        wanted = [f"nvidia-cuda-nvcc-cu{major}=={version}.*"]
    elif rest and rest[0] >= _FIRST_BUILD_NUMBER:
        wanted = [f"{toolkit}=={major}.{minor}.*", f"nvidia-cuda-nvcc=={version}", "nvidia-cuda-nvdisasm"]
    else:
        wanted = [f"{toolkit}=={version}.*", "nvidia-cuda-nvdisasm"]
    options = ["--quiet", "--no-input", "--no-user", "--only-binary", ":all:", "--target", str(home)]
    # With its temporary files beside the target, pip moves them and leaves none elsewhere.
    environment = os.environ | {"TMPDIR": str(home.parent), "PIP_REQUIRE_VIRTUALENV": "0"}
    finished = run([sys.executable, "-m", "pip", "install", *options, *wanted], environment=environment)
    if not finished.ok:
        lines = finished.text.strip().splitlines()
        raise _failure(version, "\n".join([line for line in lines if not line.startswith("WARNING: Location")][-4:]))


def _from_conda_forge(version: str, home: Path) -> None:
    try:
        import rattler
        import rattler.exceptions
    except ImportError as error:
        raise UnstickError(
            "nvcc 12 comes from conda-forge, which needs unstick's `toolkits` extra: "
            "pip install '.[toolkits]' in unstick's source folder"
        ) from error
    major, minor, *_ = toolkits.numbers(version)
    wanted = [f"cuda-nvcc-impl {version}.*", f"cuda-version {major}.{minor}.*"]

    async def solve(specifications: list[str]) -> list[rattler.RepoDataRecord]:
        return await rattler.solve(["conda-forge"], specifications, virtual_packages=rattler.VirtualPackage.detect())

    async def fetch() -> None:
        records = await solve(wanted)
        # For registers by line. That of CUDA 13 cannot follow the registers of older code.
        with contextlib.suppress(rattler.exceptions.SolverError):
            records += [it for it in await solve(["cuda-nvdisasm 12.*"]) if it.name.normalized == "cuda-nvdisasm"]
        # The rest are the system's own libraries over again.
        needed = [record for record in records if record.name.normalized.startswith("cuda-")]
        await rattler.install(needed, home, cache_dir=home.with_name("packages"), show_progress=False)

    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors share no narrower class
        raise _failure(version, str(error)) from error


def _failure(version: str, reason: str) -> UnstickError:
    hint = "" if ".".join(version.split(".")[:2]) in RELEASES else f"\nThe known releases are {', '.join(RELEASES)}."
    return UnstickError(f"cannot install CUDA {version}: {reason.strip()}{hint}")
