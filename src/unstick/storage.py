"""Where unstick keeps things. All of it is private to the user, since it holds their source."""

import os
import stat

from unstick.errors import UnstickError


def cache_directory(name: str) -> str:
    """For what can be made again."""
    return _private(os.environ.get("UNSTICK_CACHE") or _in_home("XDG_CACHE_HOME", "~/.cache"), name)


def state_directory(name: str) -> str:
    """For what the user comes back to, such as a stopped compile."""
    return _private(os.environ.get("UNSTICK_STATE") or _in_home("XDG_STATE_HOME", "~/.local/state"), name)


def runtime_directory(name: str) -> str:
    """Where this user's unstick processes meet. It ignores TMPDIR, which builds set per job."""
    root = os.environ.get("UNSTICK_RUNTIME") or f"/dev/shm/unstick-{os.getuid()}"
    os.makedirs(root, mode=0o700, exist_ok=True)
    found = os.lstat(root)
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
        raise UnstickError(f"{root} belongs to someone else; set UNSTICK_RUNTIME to a folder of your own")
    return _private(root, name)


def write_atomically(path: str, content: bytes, mode: int = 0o600) -> None:
    """A reader, or a full disk, leaves either the old file or the new one."""
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        if os.path.lexists(partial):
            os.unlink(partial)


def write_output(path: str, content: bytes) -> None:
    """A file that the user named. It may be a link, or a stream such as /dev/stdout."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as stream:
            stream.write(content)
    else:
        write_atomically(os.path.realpath(path), content, mode=0o666)


def _in_home(variable: str, default: str) -> str:
    """By hand, since importing platformdirs would add a third to the launcher's start-up."""
    return os.path.join(os.environ.get(variable) or os.path.expanduser(default), "unstick")


def _private(root: str, name: str) -> str:
    path = os.path.join(root, name)
    os.makedirs(root, mode=0o700, exist_ok=True)
    os.makedirs(path, mode=0o700, exist_ok=True)
    return path
