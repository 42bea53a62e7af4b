"""The package's exception."""


class Error(Exception):
    """A model, file or array that Octavo rejects. The message gives the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(escape_control_characters(message))


def summarize_error(error: object) -> str:
    """The start of the first line of another library's message."""
    return str(error).strip().partition("\n")[0][:300]


def escape_control_characters(text: str) -> str:
    """Escapes control characters, which a name in a model could use to drive a terminal."""
    return "".join(c if c == "\n" or c.isprintable() else ascii(c)[1:-1] for c in text)
