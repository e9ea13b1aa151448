"""Errors caused by the input, which a retry cannot fix."""

from typing import Literal

from exemplar_core.interface.messages import Message, format_message

ErrorCode = Literal[
    "invalid_input",
    "n_clusters_infeasible",
    "n_clusters_not_reached",
    "rules_infeasible",
    "rules_not_reached",
    "memory_budget_exceeded",
]


class ClusteringError(Exception):
    """A job that cannot succeed. The message is written for the user."""

    def __init__(self, code: ErrorCode, message: Message) -> None:
        super().__init__(format_message(message))
        self.code = code
        self.message = message


class NothingToClusterError(ClusteringError):
    """No row remains, or none may be an exemplar. A grouped job skips such a group."""

    def __init__(self, message: Message) -> None:
        super().__init__("invalid_input", message)
