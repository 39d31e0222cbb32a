"""Failure probabilities."""

from ._chains import Chains
from ._estimator import Learner, Question, check_precision
from ._event import Event
from ._failure_probability import answer, failure_probability
from ._form import FORM, SORM
from ._importance import ImportanceSampling
from ._limit_state import to_inputs
from ._result import DesignPoints, Reliability
from ._subset import Ladder, SubsetSimulation
from ._surrogate_effect import band
from ._tally import Z95

__all__ = [
    "FORM",
    "SORM",
    "Z95",
    "Chains",
    "DesignPoints",
    "Event",
    "ImportanceSampling",
    "Ladder",
    "Learner",
    "Question",
    "Reliability",
    "SubsetSimulation",
    "answer",
    "band",
    "check_precision",
    "failure_probability",
    "to_inputs",
]
