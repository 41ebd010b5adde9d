"""Which methods a fit runs, and with what options."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gptl_dask.errors import GptlError
from gptl_dask.methods import METHODS
from gptl_dask.methods.base import POSITIVE, Method, Options
from gptl_dask.methods.options import Values, as_tuple, distribute

log = logging.getLogger(__name__)

TARGET_ONLY = "target_only"


@dataclass(frozen=True)
class Entry:
    """A method, under the name that it has in the results."""

    name: str
    method: Method
    options: Options
    eligible: bool  # False for a baseline, which is reported but is no part of the final score.
    required: bool  # False where the fit can go on without it.


@dataclass(frozen=True)
class Plan:
    entries: list[Entry]
    ensemble: bool
    prior_scale: float | None

    @classmethod
    def of(
        cls, names: Sequence[str], given: Mapping[str, Values], priors: int, combine: bool
    ) -> "Plan":
        if unknown := set(names) - {*METHODS, "auto"}:
            raise GptlError(
                f"--method {unknown.pop()}: the methods are auto, {', '.join(METHODS)}."
            )
        automatic = "auto" in names or not names
        methods = [
            m
            for m in METHODS.values()
            if m.name in names or (automatic and (priors or not m.transfers))
        ]
        if not priors and (needy := [m.name for m in methods if m.transfers]):
            log.warning("With no prior or source, %s starts from zero", " and ".join(needy))
        given, scale = dict(given), None
        if "prior_scale" in given:
            values = as_tuple(given.pop("prior_scale"))
            POSITIVE.check("prior_scale", values)
            if len(values) > 1:
                raise GptlError("prior_scale takes one value. Leave it out to have it estimated.")
            scale = values[0]
        options = distribute(given, methods)
        entries = [
            Entry(
                m.name if m.transfers or m.name in names else TARGET_ONLY,
                m,
                options[m.name],
                True,
                m.name in names,
            )
            for m in methods
        ]
        if all(m.transfers for m in methods):
            entries.append(Entry(TARGET_ONLY, METHODS["brr"], {}, False, False))
        return cls(sorted(entries, key=lambda entry: entry.method.transfers), combine, scale)

    @property
    def takes_rounds(self) -> bool:
        return any(entry.eligible and entry.method.takes_rounds for entry in self.entries)

    def needs_tuning(self, priors: int, gives_rss: bool) -> bool:
        chosen = [entry for entry in self.entries if entry.eligible]
        members = len(chosen) + priors * self.ensemble
        return members > 1 or not chosen[0].method.is_fixed(chosen[0].options, gives_rss)
