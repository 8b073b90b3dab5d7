"""Sorts the user's command into what is folded into the file, what any compile needs, and what may not matter."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from unstick.errors import UsageError
from unstick.reduction.records import Flag
from unstick.toolchains import launch, nvcc, nvcc_options
from unstick.toolchains.base import Command, Unit
from unstick.trials.capture import Capture

_FOLDERS = {"-I", "-isystem", "-iquote", "-idirafter", "--include-path"}
_DEFINES = {"-D", "--define-macro"}
_UNDEFINES = {"-U", "--undefine-macro"}
_PRE_INCLUDES = {"-include", "-imacros", "--pre-include"}
# These choose outputs, linking, diagnostics or kernels by name.
_IRRELEVANT = re.compile(
    r"-(?:o|odir|output-file|c|S|E|cubin|ptx|fatbin|link|lib|dlink|run|run-args|keep|keep-dir|save-temps|objtemp|v|t"
    r"|time|fdevice-time-trace|ftime-trace|M\w*|[lL]|Xlinker|Xnvlink|Xarchive|Xfatbin|cudart|shared|W.*|e|entries?"
    r"|-output-file|-entry|-verbose|-generate-(?:nonsystem-)?dependencies.*|frandom-seed|clean|arbin|target-dir"
    r"|file|output|out_dir|output_no_suffix|-lowered-names)"
)
_ARCHITECTURES = {"-arch", "-code", "-gencode", "--gpu-name", "--offload-arch", "--cuda-gpu-arch"}
_ESSENTIAL = re.compile(
    r"-+(?:x|target|mcpu|gpu-architecture|device|nogpu\w+|nocuda\w+|(?:rocm|hip|cuda)[-\w]*-path|hip-device-lib|cl-std"
    r"|(?:cuda|offload)-device-only)"
)
_THIS_MACHINE = {"-ccbin", "-ldir", "-allow-unsupported-compiler", "--allow-unsupported-compiler", "--gcc-toolchain"}
_THIS_MACHINE |= {"--device", "--library"}  # which driver or NVRTC to call
_TAKES_AN_OPTION = re.compile(r"-X\w+|-mllvm|-options")
_JOINED = re.compile(r"(-[IDULl]|-isystem|-iquote)(?!=)(.+)", re.DOTALL)
_SUFFIXES = (".ptx", ".cl", ".hip")


class Recipe(Struct, frozen=True):
    """How to compile a folded file."""

    compiler: str
    file_name: str
    essential: tuple[Flag, ...]
    optional: tuple[Flag, ...]
    local: tuple[Flag, ...] = ()  # needed on this machine, and never shown
    prelude: tuple[str, ...] = ()  # the directives that stand for -D, -U and -include
    folders: tuple[str, ...] = ()

    @property
    def is_ptx(self) -> bool:
        return self.file_name.endswith(".ptx")

    def argv(self, flags: Sequence[Flag] = ()) -> tuple[str, ...]:
        return (self.compiler, *words_of((*self.local, *self.essential, *flags)), self.file_name)


def words_of(flags: Sequence[Flag]) -> tuple[str, ...]:
    return tuple(word for flag in flags for word in flag)


def recipe_for(capture: Capture, unit: Unit, stage: str | None) -> Recipe:
    recipe = _sorted(capture.command, capture.toolchain, unit, stage)
    if capture.toolchain == "nvrtc":  # it must be told where its own toolkit's headers are
        folders = (os.path.join(capture.command.directory, folder) for folder in capture.survey.toolkit_folders)
        return replace(recipe, optional=(*recipe.optional, *((f"--include-path={folder}",) for folder in folders)))
    if capture.toolchain == "ocloc":  # the language's options are one word, and the file has a name of its own
        inner = shlex.split(launch.option_value(list(capture.command.argv), "-options") or "")
        language = _sorted(replace(capture.command, argv=("", *inner)), "opencl", unit, stage)
        options = shlex.join(words_of((*language.essential, *language.optional)))
        own = [flag for flag in (*recipe.essential, *recipe.optional) if flag[0] != "-options"]
        essential = (*own, *[("-options", options)] * bool(options), ("-file",))
        return replace(language, compiler=recipe.compiler, essential=essential, optional=())
    return recipe


def ptxas_recipe(capture: Capture, unit: Unit, scratch: str) -> Recipe:
    """The step of nvcc's plan that assembles this unit."""
    command = capture.command
    if capture.toolchain == "nvcc":
        plan = nvcc.plan_of(command, scratch)
        for step in plan.steps:
            if step.stage == "ptxas" and launch.architecture_of(step.argv) == unit.arch:
                program = launch.find_program(step.argv[0], command.directory, plan.environment.get("PATH"))
                words = (word for word in step.argv[1:] if not word.endswith(".ptx") and word != "-m64")
                step_command = Command((program, *words), command.directory, command.environment)
                return _sorted(step_command, "ptxas", Unit(".ptx", unit.arch), "ptxas")
    raise UsageError("--as ptx needs an nvcc command that runs ptxas")


def _sorted(command: Command, toolchain: str, unit: Unit, stage: str | None) -> Recipe:
    essential: list[Flag] = []
    optional: list[Flag] = []
    local: list[Flag] = []
    prelude: list[str] = []
    folders: list[str] = []
    for name, value, flag in _nvcc_options(command) if toolchain == "nvcc" else _gnu_options(command):
        values = re.split(r"(?<!\\),", value) if toolchain == "nvcc" else [value]
        if name in _FOLDERS:
            folders += [os.path.join(command.directory, folder) for folder in values]
        elif name in _DEFINES:
            pairs = (definition.replace("\\,", ",").partition("=") for definition in values)
            prelude += [f"#define {macro} {body if equals else 1}" for macro, equals, body in pairs]
        elif name in _UNDEFINES:
            prelude += [f"#undef {macro}" for macro in values]
        elif name in _PRE_INCLUDES:
            prelude += [f'#include "{header}"' for header in values]
        elif name in _THIS_MACHINE:
            local.append(_anchored(flag, command.directory))
        elif name in _ARCHITECTURES:
            spelling = "-arch" if name in ("-code", "-gencode") else name
            essential += [(f"{spelling}={unit.arch}",)] * bool(unit.arch)
        elif name in ("-dc", "-dw"):
            optional += [("-rdc=true",)] * (name == "-dc")
        elif toolchain == "ptxas" and name in ("-c", "--compile-only"):
            optional.append(flag)
        elif name and not _IRRELEVANT.fullmatch(name) and (toolchain, name) != ("nvcc", "-x"):
            needed = _ESSENTIAL.fullmatch(name) or "-mlink-builtin-bitcode" in flag
            (essential if needed else optional).append(_anchored(flag, command.directory))
    suffix = next((suffix for suffix in _SUFFIXES if unit.source.endswith(suffix)), ".cu")
    if toolchain == "nvcc":
        essential += [(f"-arch={unit.arch}",), ("-c" if stage == launch.HOST_FRONT_END else "-cubin",)]
    elif toolchain == "ptxas":
        suffix = ".ptx"
    else:
        languages = {flag[-1].removeprefix("-x") for flag in essential if flag[0].startswith("-x")}
        is_hip = "hip" in languages or "hip" in os.path.basename(command.argv[0])
        suffix = ".cl" if "cl" in languages or toolchain == "opencl" else ".hip" if is_hip else suffix
        essential += [(word,) for word in ("-c", "-S") if word in command.argv]
        if toolchain == "clang" and suffix != ".cl":  # trials never see the host's side, which may stop compiling
            essential += [("--cuda-device-only",), ("-S" if "-S" in command.argv else "-c",)]
    prelude.sort(key=lambda line: line.startswith("#include"))
    once = tuple(dict.fromkeys(essential))
    return Recipe(command.argv[0], f"repro{suffix}", once, (*optional,), (*local,), (*prelude,), (*folders,))


def _nvcc_options(command: Command) -> Iterator[tuple[str, str, Flag]]:
    for option in nvcc_options.parse(command.argv[1:]):
        if option.name == "-Xcompiler":
            passed = Command(("", *re.split(r"[,\s]+", option.value.strip('"'))), command.directory, {})
            for name, value, flag in _gnu_options(passed):
                yield name, value, ("-Xcompiler", ",".join(flag))
        elif option.name or option.value.startswith("-"):
            name, value = (option.name, option.value) if option.name else _split(option.value)
            yield name, value, option.words


def _gnu_options(command: Command) -> Iterator[tuple[str, str, Flag]]:
    """Each option's name, value and words. A word that follows an option is its value, unless it is an input."""
    words = list(command.argv[1:])
    while words:
        flag = [words.pop(0)]
        if not flag[0].startswith("-"):
            continue
        name, value = _split(flag[0])
        takes_file = name in {*_FOLDERS, *_PRE_INCLUDES, "-o", "-MF", "--output-file"}
        if words and not value:
            is_value = not words[0].startswith("-") and not os.path.isfile(os.path.join(command.directory, words[0]))
            if is_value or takes_file or _TAKES_AN_OPTION.fullmatch(name):
                flag.append(value := words.pop(0))
        while name == "-Xclang" and words[:1] == [name] and words[1:] and not words[1].startswith("-"):
            flag += [words.pop(0), words.pop(0)]
        yield name, value, tuple(flag)


def _split(word: str) -> tuple[str, str]:
    if joined := _JOINED.fullmatch(word):
        return joined[1], joined[2]
    if re.fullmatch(r"-x(?:cl|hip|cuda)", word):
        return "-x", word[2:]
    return word.partition("=")[::2]


def _anchored(flag: Flag, directory: str) -> Flag:
    """With whole paths, since the folded file is compiled elsewhere."""

    def anchored(word: str) -> str:
        name, equals, value = word.rpartition("=")
        path = os.path.join(directory, value)
        return name + equals + os.path.normpath(path) if "/" in value and os.path.exists(path) else word

    return tuple(map(anchored, flag))
