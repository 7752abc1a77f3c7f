"""Ordinary functions that outlive their process.

A workflow does its work in steps, whose results the cluster logs. After a crash or a long wait some
worker runs the function again, and logged steps return their results without running. So the
function must do the same each time: no clock, random number, I/O or order of a set, except through
its context or in a step.
"""

from ..errors import Refused
from .context import AsyncContext, Context, Future, Workflow, define
from .errors import Cancelled, Continue, Failure, StepFailed, StepRefused, TimedOut
from .runs import AsyncRun, Run, start_op
from .step import Attempt, Policy, attempt

__all__ = [
    "AsyncContext",
    "AsyncRun",
    "Attempt",
    "Cancelled",
    "Context",
    "Continue",
    "Failure",
    "Future",
    "Policy",
    "Refused",
    "Run",
    "StepFailed",
    "StepRefused",
    "TimedOut",
    "Workflow",
    "attempt",
    "define",
    "start_op",
]
