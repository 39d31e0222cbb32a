"""One attempt of a command: its folder, its process and its output."""

import errno
import functools
import os
import secrets
import shutil
import signal
import stat
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt32

from jaxuq._core.errors import InputError, listing
from jaxuq.inputs import Constant, Discrete

from ._calling import Report, guarded
from ._external import Setting, integer_seed
from ._output import final_numbers
from ._processes import FROM_OUTSIDE, execute
from ._templates import SEED, Template, as_text

OWN_FILES = _STDOUT, _STDERR, _STATUS = "stdout.log", "stderr.log", "exit-status.log"
_LOG_BYTES = 4000


class Launch:
    """A `Command` bound to inputs. It holds its templates' text, and can be sent to a worker."""

    def __init__(self, command: Any, setting: Setting) -> None:
        inputs, markers = setting.inputs, command.markers
        self._command, self._names, self._campaign = command, inputs.names, setting.campaign
        self._timeout = setting.timeout or command.timeout
        self._root = command.folder or (setting.store and setting.store / "folders")
        self._keep = command.keep if self._root else "none"
        self._whole = [isinstance(marginal, Discrete | Constant) for marginal in inputs.marginals]
        self._arguments = [
            Template(word, f"The argument {word!r}", inputs.names, markers)
            for word in command.arguments
        ]
        self._texts = {
            name: Template(as_text(path.read_bytes()), str(path), inputs.names, markers)
            for name, path in command.templates.items()
        }
        self._modes = {name: path.stat().st_mode for name, path in command.templates.items()}
        used = {name for template in self._templates() for name, _ in template.fields}
        if unused := [inputs.names[i] for i in inputs.varying if inputs.names[i] not in used]:
            raise InputError(
                f"The command never receives {listing(unused)}. Write {unused[0].join(markers)} "
                "in an argument or a template."
            )
        self.takes_key = SEED in used and SEED not in inputs.names
        for source in command.files.values():
            if self._root and self._root.resolve().is_relative_to(source.resolve()):
                raise InputError(f"files would copy {source} into itself. Keep the runs elsewhere.")

    def _templates(self) -> list[Template]:
        return [*self._arguments, *self._texts.values()]

    def _values(self, point: Float[np.ndarray, " d"]) -> dict[str, float]:
        return {
            name: int(value) if whole and value.is_integer() and abs(value) < 2**53 else value
            for name, whole, value in zip(self._names, self._whole, point.tolist(), strict=True)
        }

    def check(self, x: Float[np.ndarray, "n d"]) -> None:
        """Every value must fit its format."""
        formats = [(t, n, spec) for t in self._templates() for n, spec in t.fields if spec]
        for values in map(self._values, x if formats else ()):
            for template, name, spec in formats:
                template.written(name, spec, values.get(name, 2**31 - 1))

    def __call__(
        self, point: Float[np.ndarray, " d"], words: UInt32[np.ndarray, "2"] | None, row: int
    ) -> Report:
        values = ({} if words is None else {SEED: integer_seed(words)}) | self._values(point)
        # A new name each time, so that nothing left of an earlier attempt can write here.
        if self._root:
            folder = self._root / f"{row:06d}-{secrets.token_hex(4)}"
            folder.mkdir(parents=True)
        else:
            folder = Path(tempfile.mkdtemp(prefix="jaxuq-"))
        kept = False
        try:
            self._fill(folder, values)
            report = self._outcome(folder, [word.filled(values) for word in self._arguments])
            if "reason" in report:
                report["log"] = _tails(folder) + report.get("log", "")
            kept = self._keep == "all" or (self._keep == "failed" and "reason" in report)
            return report | {"folder": str(folder)} if kept else report
        except OSError as error:
            error.filename = error.filename or str(folder)
            raise
        finally:
            if not kept:
                shutil.rmtree(folder, ignore_errors=True)

    def _fill(self, folder: Path, values: dict[str, float]) -> None:
        for name in *self._command.files, *self._texts:
            if os.sep in name:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
        copy_tree = functools.partial(shutil.copytree, dirs_exist_ok=True)
        for name, source in self._command.files.items():
            (copy_tree if source.is_dir() else shutil.copy)(source, folder / name)
        if isinstance(output := self._command.output, str):
            (folder / output).unlink(missing_ok=True)  # it may have come in a copied folder
        for name, text in self._texts.items():
            (folder / name).write_bytes(text.filled(values).encode("utf-8", "surrogateescape"))
            (folder / name).chmod(stat.S_IMODE(self._modes[name]) | stat.S_IWUSR)

    def _outcome(self, folder: Path, arguments: list[str]) -> Report:
        command = self._command
        with open(folder / _STDOUT, "wb", 0) as out, open(folder / _STDERR, "wb", 0) as err:
            try:
                status = execute(
                    arguments, str(folder), (out, err), command.env, self._timeout, self._campaign
                )
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.EACCES, errno.ENOEXEC):
                    raise
                local = (command.origin / arguments[0]).is_file() and os.sep not in arguments[0]
                there = error.errno == errno.ENOENT and (folder / arguments[0]).is_file()
                raise InputError(
                    f"The program {arguments[0]!r} cannot be started: {error.strerror}."
                    + f" For the one in {command.origin}, write './{arguments[0]}'." * local
                    + " Its #! line may name no program, or end as on Windows (CRLF)." * there
                ) from None
        # On a full disk this raises, where the program may have cut its output short in silence.
        (folder / _STATUS).write_text(f"{'timeout' if status is None else status}\n")
        if status is None:
            return {"reason": f"It ran past the timeout of {self._timeout:g} s."}
        if status < 0:
            cause = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
            return {"reason": f"It died of {cause}.", "killed": cause in FROM_OUTSIDE}
        if status:
            return {"reason": f"It ended with exit status {status}.{self._hint(folder, arguments)}"}
        if callable(command.output):
            return guarded(command.output, folder)
        path = folder / (command.output or _STDOUT)
        return guarded(lambda: final_numbers(path.read_text("utf-8-sig", "replace"))) | {"log": ""}

    def _hint(self, folder: Path, arguments: list[str]) -> str:
        for word in arguments[1:]:
            if os.path.isfile(self._command.origin / word) and not os.path.exists(folder / word):
                return f" Its folder has no {word!r}; if it needs that, list it in files=."
        return ""


def _tails(folder: Path) -> str:
    log = ""
    for name in _STDOUT, _STDERR:
        if (folder / name).exists() and (size := (folder / name).stat().st_size):
            with open(folder / name, "rb") as file:
                file.seek(max(size - _LOG_BYTES, 0))
                log += f"{name}:\n{file.read().decode(errors='replace').rstrip()}\n"
    return log
