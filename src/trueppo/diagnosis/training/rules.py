"""Every rule, applied to one history."""

from trueppo.diagnosis.findings import Finding, ranked
from trueppo.diagnosis.training import scores, updates
from trueppo.runs.reading.history import History


def apply(history: History) -> list[Finding]:
    trend, config = scores.Trend.of(history), history.config
    findings = list(scores.findings(history, trend))
    if config is not None and history.steps >= scores.FEWEST_ITERATIONS * config.batch_size:
        findings += updates.findings(history, config, scores.is_stuck(history, trend))
    return ranked(findings)
