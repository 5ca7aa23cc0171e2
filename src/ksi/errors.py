"""The exceptions that KSI's packages share. Those of a single package derive from these."""

import re
import shlex
import sys


class KsiError(Exception):
    """The base of every exception that KSI raises."""


class InputError(KsiError, ValueError):
    """A flag, argument or file is wrong. The command line exits with 2."""


class RegistryError(InputError):
    """A name is already taken, or was never registered."""


class UnknownOptionError(InputError, TypeError):
    """An override names no option."""


class ProviderConfigError(InputError, RuntimeError):
    """The model, its key or its profile is missing or wrong."""


class MissingExtraError(InputError, ImportError):
    """A feature needs an optional dependency."""

    @classmethod
    def needed_by(cls, feature: str, extra: str) -> "MissingExtraError":
        """Names the extra's own packages, which works wherever KSI was installed from."""
        from importlib.metadata import requires

        lines = (line.partition(";") for line in requires("ksi") or ())
        packages = [name.strip() for name, _, marker in lines if extra in re.split("['\"]", marker)]
        command = shlex.join([sys.executable, "-m", "pip", "install", *packages])
        return cls(f"{feature} needs the extra [{extra}]. To add it, run: {command}")


class PluginError(InputError, TypeError):
    """A plugin broke the contract of its seam."""


class InternalError(KsiError, RuntimeError):
    """A bug in KSI itself, met while a plugin was calling it."""


class TransientError(KsiError, RuntimeError):
    """A fault that may pass. A runtime raises it to have the attempt tried again."""


class SandboxError(TransientError):
    """A sandbox failed to start, or died."""


class SandboxFileError(KsiError, OSError):
    """A file inside a healthy sandbox cannot be read or written."""


class WorkspaceError(KsiError, RuntimeError):
    """A workspace is too large to keep."""


class ModelError(KsiError, RuntimeError):
    """The provider refused one request. Other requests may still succeed."""


class ContextOverflow(ModelError):
    """The request does not fit the model's context window."""


class ContentRefused(ModelError):
    """A filter or the model refused the request for what it holds."""


class AttemptCapReached(ModelError):
    """An attempt has cost `--max-attempt-cost-usd`, and may start no further call."""


class RunStopped(KsiError, RuntimeError):
    """The whole run must stop. Finished work is stored, and the run can be resumed."""


class AuthenticationFailure(RunStopped):
    """The provider refused the key, or its credit is used up."""


class ProviderUnavailable(RunStopped):
    """The provider kept failing, or does not know the model."""


class SandboxUnavailable(RunStopped):
    """The sandbox that the run needs does not work on this machine."""


class StoreError(RunStopped):
    """The store cannot be opened, read or written."""


class BudgetExhausted(RunStopped):
    """The experiment has reached its cap. The command line exits with 3.

    `remedy` holds flags with which a resumed run would go on.
    """

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.remedy = remedy


class CapCannotHold(RunStopped, InputError):
    """A cap in dollars met spend that nobody reported. The command line exits with 2."""


class Cancelled(RunStopped):
    """The run was interrupted."""


class DistillationStalledError(RunStopped):
    """Distillation wholly failed in too many generations in a row."""
