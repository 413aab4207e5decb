"""The cause of a failing cell, or None. It never guesses."""

import re

from ortmatrix._causes.catalogue import Cause, Sign, catalogue
from ortmatrix._causes.evidence import Evidence, fits_model, fits_target, fits_values
from ortmatrix._causes.phrases import occurs, squash
from ortmatrix._records.status import Status

__all__ = ["Evidence", "identify"]

# Errors of old onnxruntime-web releases that say nothing, and leave the reason on the console.
_SILENT = re.compile(r"(?:error)?(?:cantcreateasession|failedtocallortrunerrorcode\d+|\d+)")


def identify(evidence: Evidence) -> Cause | None:
    if not evidence.status.failed:
        return None
    error, log = squash(evidence.error), squash(evidence.log)
    if _SILENT.fullmatch(error):
        error += log
    matches = [
        (_weight(sign), cause)
        for cause in catalogue().values()
        if not (cause.harmless or cause.hides_reason)
        for sign in cause.signs
        if _shows(sign, evidence, error, log)
    ]
    return max(matches, key=lambda match: match[0])[1] if matches else None


def _shows(sign: Sign, evidence: Evidence, error: str, log: str) -> bool:
    if sign.strength not in ("certain", "general") or sign.bare_number:
        return False
    if sign.status and evidence.status not in sign.status:
        return False
    # Facts alone explain wrong values; an error must be explained by its words.
    if not (sign.status or sign.has_text) and evidence.status != Status.MISMATCH:
        return False
    if sign.error and (evidence.status == Status.MISMATCH or not any(occurs(p, error) for p in sign.error)):
        return False
    return (
        (not sign.log or any(occurs(phrase, log) or occurs(phrase, error) for phrase in sign.log))
        and not any(occurs(phrase, error) for phrase in sign.unless)
        and fits_model(sign, evidence.facts)
        and fits_target(sign, evidence)
        and fits_values(sign, evidence)
    )


def _weight(sign: Sign) -> tuple[bool, ...]:
    """The runtime's error outweighs its log, which outweighs inference. Among equals the first one wins."""
    certain = sign.strength == "certain"
    return certain and bool(sign.error), bool(sign.has_text), certain, bool(sign.error), sign.asks_of_model
