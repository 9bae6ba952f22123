"""The one exception that selfsim raises on purpose."""


class InputError(ValueError):
    """A request that cannot be met. The message is one line and names the cause."""


class SourceUnavailableError(InputError):
    """The file or function that gave a spec its initial data is not at hand."""


class NothingTighterError(InputError):
    """No solve could check the data, since theirs was about as tight as any."""
