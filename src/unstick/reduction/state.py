"""A reduction in progress, kept where only its user can read it, so that the same command goes on from there."""

import hashlib
import json
import os
from pathlib import Path

import msgspec
from msgspec import Struct

from unstick import storage
from unstick.errors import UsageError
from unstick.reduction.command import Recipe
from unstick.reduction.records import Program
from unstick.reduction.symptoms import Target, Wish
from unstick.trials.lab import Lab

_SCHEMA = 1
_KEPT_VERSIONS = 8


class State(Struct):
    target: Target
    recipe: Recipe
    original: bytes = b""  # folded
    adopted: list[Program] = []  # each passed the test; the best is last
    aliases: list[tuple[bytes, bytes]] = []
    exhausted: bool = False
    schema: int = _SCHEMA


class Store:
    def __init__(self, lab: Lab, wish: Wish) -> None:
        script = Path(wish.script).read_bytes() if wish.script else b""
        question = (lab.capture.digest, wish, script, lab.options.slow_time, lab.options.slow_memory)
        name = hashlib.sha256(ascii(question).encode()).hexdigest()[:12]
        self.folder = os.path.join(storage.state_directory("reductions"), name)
        self.names_file = os.path.join(self.folder, "names.json")
        self._record = Path(self.folder, "state.json")

    def best_file(self, recipe: Recipe) -> str:
        return os.path.join(self.folder, "best" + Path(recipe.file_name).suffix)

    def load(self) -> State | None:
        if not self._record.exists():
            return None
        try:
            state = msgspec.convert(json.loads(self._record.read_bytes()), State)
        except (msgspec.MsgspecError, ValueError) as error:
            raise UsageError(f"{self._record} is damaged ({error}); add --restart to begin again") from error
        if state.schema > _SCHEMA:
            raise UsageError(f"{self._record} is from a newer unstick; upgrade, or add --restart to begin again")
        return state

    def save(self, state: State) -> None:
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        del state.adopted[1:-_KEPT_VERSIONS]
        # Paths and flags need not be UTF-8, and the standard encoder escapes what is not.
        storage.write_atomically(str(self._record), json.dumps(msgspec.to_builtins(state)).encode())
        if state.adopted:
            storage.write_atomically(self.best_file(state.recipe), state.adopted[-1].text)

    def save_names(self, originals: dict[bytes, bytes]) -> None:
        listed = {alias.decode(): original.decode(errors="replace") for alias, original in originals.items()}
        storage.write_atomically(self.names_file, json.dumps({"schema": _SCHEMA, "names": listed}, indent=2).encode())
