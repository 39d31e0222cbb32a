"""Running simulators: functions, commands and servers, on any executor, with a store."""

from ._campaign import Campaign, Options, as_black_box
from ._command import Command
from ._external import External, Simulator
from ._outcome import Failure, Outcome, Runs, attach, collect, outcomes_of, padded
from ._run import load_runs, run
from ._umbridge import UMBridge

__all__ = [
    "Campaign",
    "Command",
    "External",
    "Failure",
    "Options",
    "Outcome",
    "Runs",
    "Simulator",
    "UMBridge",
    "as_black_box",
    "attach",
    "collect",
    "load_runs",
    "outcomes_of",
    "padded",
    "run",
]
