"""A change that might cure a failure. `Lab.attempt` tries one."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from ortmatrix.records.target import Target

Kind = Literal["load", "config", "optimizer", "level", "bundle", "provider", "release", "rewrite"]
"""The kinds of remedy, from the least costly for the user to the most."""


class RewriteStep(NamedTuple):
    """A rewrite from `graph.rewrites.table`, with its keyword arguments as pairs so that it can be hashed."""

    name: str
    arguments: tuple[tuple[str, Hashable], ...] = ()
    only: tuple[str, ...] | None = None  # if set, it changes only the nodes that make these tensors


Chain = tuple[RewriteStep, ...]


@dataclass(frozen=True)
class Intervention:
    """Another option, bundle, provider or release, a rewritten model, or a rewrite with one of those."""

    kind: Kind | None
    """None for an experiment, which narrows down a cause and is never offered as a remedy."""
    summary: str
    """An instruction for the user, such as "Load the model by its path". Rewrites describe themselves."""
    target: Target
    """The failing target with the change made."""
    notes: tuple[str, ...] = ()
    """What the user must know before making the change."""
    rewrites: tuple[RewriteStep, ...] = ()
    """These are applied to the model in order."""

    @classmethod
    def experiment(cls, target: Target) -> Self:
        """Run the unchanged model on another target, only to learn whether it fails there."""
        return cls(None, "", target)
