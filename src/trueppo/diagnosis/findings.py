"""What a check or a diagnosis has to say. docs/diagnosis.md explains each code."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

Severity = Literal["error", "warning", "note"]

# Codes never change. Within a severity this is their rank: a cause comes before its symptoms.
CODES = (
    "hangs",
    "raises",
    "api",
    "bad-space",
    "not-finite",
    "bad-mask",
    "outside-space",
    "shared-state",
    "actions-ignored",
    "atari-wrapped-twice",
    "score-clipped",
    "score-split",
    "observation-constant",
    "state-leak",
    "seed-ignored",
    "reused-buffer",
    "never-ends",
    "no-reward",
    "reward-constant",
    "time-limit-as-termination",
    "first-ratio",
    "run-failed",
    "observation-scale",
    "value-clip-scale",
    "value-loss-scale",
    "reward-scale",
    "short-horizon",
    "actions-too-small",
    "entropy-bonus-dominates",
    "entropy-gone",
    "updates-too-large",
    "actions-at-bounds",
    "updates-too-small",
    "dead-units",
    "saturated-units",
    "critic-explains-nothing",
    "collapse",
    "no-better-than-random",
    "below-published",
    "too-short",
)


@dataclasses.dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    cure: str | Mapping[str, Any]  # a sentence, or the settings to change
    numbers: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Any]:
        return {} if isinstance(self.cure, str) else dict(self.cure)

    @property
    def advice(self) -> str:
        """Where settings are the cure: nothing but options, ready to be pasted."""
        if isinstance(self.cure, str):
            return self.cure
        return " ".join(f"--{k.replace('_', '-')} {_spelt(v)}" for k, v in self.cure.items())

    def as_dict(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "advice": self.advice,
            "settings": self.settings,
            "numbers": {name: float(value) for name, value in self.numbers.items()},
        }


def _spelt(value: Any) -> str:
    return "off" if value is None else str(value).lower()


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The likeliest cause first, and each code once."""
    order = sorted(
        findings, key=lambda f: (get_args(Severity).index(f.severity), CODES.index(f.code))
    )
    first: dict[str, Finding] = {}
    for finding in order:
        first.setdefault(finding.code, finding)
    return list(first.values())


def describe(finding: Mapping[str, Any]) -> str:
    """One line of text for the result of `Finding.as_dict`."""
    advice = f"Try: {finding['advice']}" if finding["settings"] else finding["advice"]
    return f"{finding['severity']} [{finding['code']}] {finding['message']} {advice}"
