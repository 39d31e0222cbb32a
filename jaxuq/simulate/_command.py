"""An external program as a simulator."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, Literal, TypeAlias

from jaxuq._core.errors import InputError, check_choice, check_count

from ._external import External, Job, Setting, check_timeout
from ._identity import digest
from ._launch import OWN_FILES, Launch
from ._reads import reads

Name: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = Name | Sequence[Name] | Mapping[str, Name]
# Any other file among the arguments may be one that the program writes.
_SCRIPTS = ".py", ".sh", ".jl", ".m", ".R", ".pl", ".jar"


class Command(External):
    """A program that is run once for each point, in a fresh folder, and never through a shell.

    `{{name}}` or `{{name:10.3e}}`, in `arguments` or in the files `templates`, becomes that input's
    value, and `{{seed}}` an integer from `run`'s key. `files` are copied as they are. Both are
    paths, or map names in the folder to paths. `output` is a file of numbers, or a function of the
    folder; by default it is the numbers printed last. `timeout` is in seconds for each attempt.
    Folders go in `folder`, or else in the store, and `keep` says which of them stay.
    """

    def __init__(
        self,
        arguments: str | Sequence[Any],
        *,
        templates: Files = (),
        files: Files = (),
        output: Name | Callable[[Path], Any] | None = None,
        timeout: float | None = None,
        retries: int = 0,
        keep: Literal["all", "failed", "none"] = "all",
        folder: Name | None = None,
        env: Mapping[str, Any] | None = None,
        markers: tuple[str, str] = ("{{", "}}"),
    ) -> None:
        check_choice("keep", keep, ["all", "failed", "none"])
        if isinstance(markers, str) or [type(m) for m in markers if m] != [str, str]:
            raise InputError(f'markers must be a pair such as ("<<", ">>"), not {markers!r}.')
        words = _words(arguments)
        self.line, self.origin = shlex.join(map(str, words)), Path.cwd()
        self.templates, self.files = _placed("templates", templates), _placed("files", files)
        if both := self.templates.keys() & self.files.keys():
            raise InputError(f"{both.pop()!r} is in both templates and files.")
        self.arguments = [
            str(_absolute(word) if isinstance(word, os.PathLike) else word) for word in words
        ]
        self._named = [
            _absolute(w)
            for w in words[1:]
            if isinstance(w, os.PathLike) and not str(w).endswith(_SCRIPTS)
        ]
        program = self.arguments[0]
        if os.sep in program and os.path.normpath(program) not in self.templates | self.files:
            self.arguments[0] = str(_absolute(program))
        self.output = output if output is None or callable(output) else _inside("output", output)
        if isinstance(self.output, str) and self.output in self.files:
            raise InputError(f"{output!r} is the output, so a copy in files could pass for it.")
        self.timeout, self.retries = check_timeout(timeout), check_count("retries", retries, 0)
        self.keep, self.folder = keep, None if folder is None else _absolute(folder)
        self.env = {name: str(value) for name, value in (env or {}).items()}
        self.markers = markers

    def __repr__(self) -> str:
        return f"Command({self.line!r})"

    def job(self, setting: Setting) -> Job:
        launch = Launch(self, setting)
        return Job(launch, self.output, launch.check, launch.takes_key)

    def version(self) -> tuple[str, str]:
        texts = [(name, path.read_bytes()) for name, path in sorted(self.templates.items())]
        version = f"{self.line} # templates {digest(texts)}" if texts else self.line
        reader = reads(self.output).constants
        return version, digest([*reader, sorted(self.env.items()), *self._file_digests()])

    def _file_digests(self) -> Iterator[bytes]:
        """Of the program, of scripts and paths among its arguments, and of the copied files."""
        paths = [Path(shutil.which(self.arguments[0]) or self.arguments[0])]
        paths += [Path(word) for word in self.arguments[1:] if word.endswith(_SCRIPTS)]
        paths = [path for path in paths if path.is_absolute()]
        for source in self.files.values():
            paths += sorted(source.rglob("*")) if source.is_dir() else [source]
        # Too large to read, perhaps, which is why they are not copied.
        for path in filter(os.path.isfile, self._named):
            yield repr((path.stat().st_size, path.stat().st_mtime_ns)).encode()
        for path in paths:
            if os.path.isfile(path) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    yield hashlib.file_digest(file, "blake2b").digest()


def _words(arguments: Any) -> list[Any]:
    try:
        words = shlex.split(arguments) if isinstance(arguments, str) else list(arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"arguments must be a list of words or one line: {error}.") from None
    if not words:
        raise InputError('arguments must name a program, as in ["./solver", "{{load}}"].')
    if isinstance(arguments, str) and (shell := {"<", ">", ">>", "2>&1", "|", "&&"} & set(words)):
        raise InputError(
            f"A Command has no shell to read {shell.pop()!r}. Put those steps in a script, and "
            "give it the values as arguments."
        )
    return words


def _absolute(path: Name) -> Path:
    # Not resolved, since a virtual environment's python is a link.
    return Path(path).expanduser().absolute()


def _inside(argument: str, name: Any) -> str:
    place = PurePath(name) if isinstance(name, str | os.PathLike) else None
    if place is None or place.is_absolute() or ".." in place.parts or not place.parts:
        raise InputError(f"{argument} must name a file inside a run's folder, not {name!r}.")
    return str(place)


def _placed(argument: str, given: Any) -> dict[str, Path]:
    """Each source, by its name in a run's folder."""
    given = [given] if isinstance(given, str | os.PathLike) else given
    pairs = given.items() if isinstance(given, Mapping) else [(Path(p).name, p) for p in given]
    placed: dict[str, Path] = {}
    for name, source in pairs:
        if not (os.path.isfile if argument == "templates" else os.path.exists)(_absolute(source)):
            raise InputError(f"{argument} takes paths, and there is no file {_absolute(source)}.")
        if (name := _inside(argument, name)) in (*placed, *OWN_FILES):
            raise InputError(f"{argument} cannot use the name {name!r}, which is taken.")
        placed[name] = _absolute(source)
    return placed
