"""A meter that records, and never sleeps."""

from ksi.errors import Cancelled
from ksi.tokens import TokenUsage


class RecordingMeter:
    def __init__(self, calls_allowed=None):
        self.calls_allowed = calls_allowed
        self.charges = []
        self.waits = []

    @property
    def usage(self):
        return sum((charge.usage for charge in self.charges), TokenUsage())

    def check(self):
        if self.calls_allowed is not None and len(self.charges) >= self.calls_allowed:
            raise Cancelled("stopped")

    def charge(self, charge):
        self.charges.append(charge)

    def wait(self, seconds):
        self.waits.append(seconds)

    def extend_deadline(self, seconds):
        pass
