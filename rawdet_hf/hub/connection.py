"""Why the Hub gave no file, in words that say what to do."""

import errno

from huggingface_hub import constants, errors

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def answer_of(error: errors.HfHubHTTPError) -> str:
    return " ".join(f"{error.response.status_code} {error.server_message or error.response.reason_phrase}".split())


def may_pass(error: BaseException) -> bool:
    """Whether the same request could succeed in a while."""
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code in _PASSING_STATUSES
    # The rest carry no errno: the HTTP library's errors, a body that is too short, a client closed by another thread.
    return not isinstance(error, errors.OfflineModeIsEnabled) and getattr(error, "errno", None) is None


def why_not_fetched(error: BaseException | None) -> str | None:
    """The cause and the remedy, if `error` comes of the connection, an overloaded Hub or a full disk."""
    if error is None:
        return None
    if isinstance(error, errors.HfHubHTTPError):
        return f"the Hub keeps answering {answer_of(error)}; wait, then run this again" if may_pass(error) else None
    if cause := why_not_fetched(error.__cause__):  # the libraries wrap what they meet
        return cause
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "the disk that holds the Hugging Face cache is full; make room, or set HF_HOME to a larger disk"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "it is not in the cache, and HF_HUB_OFFLINE is set; unset that"
    if isinstance(error, errors.HTTPError | ConnectionError | TimeoutError):
        return f"the connection to {constants.ENDPOINT} is lost ({type(error).__name__}); check it, then run this again"
    return None
