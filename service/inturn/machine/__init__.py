"""A partition as a state machine, with no I/O and no clock of its own."""

from inturn.machine.effects import Batch, Launch, Trial
from inturn.machine.host import Host, Policy
from inturn.machine.machine import Machine
from inturn.machine.order import TRIAL_SEATS
from inturn.machine.state import State

__all__ = ["TRIAL_SEATS", "Batch", "Host", "Launch", "Machine", "Policy", "State", "Trial"]
