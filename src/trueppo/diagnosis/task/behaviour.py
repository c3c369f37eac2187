"""What an agent does. No rule can prove a wrong sign, but its author would see it here."""

from collections.abc import Iterator

import numpy as np

from trueppo.diagnosis.task.episodes import ActionEntry, Episode
from trueppo.diagnosis.task.lab import Lab
from trueppo.diagnosis.task.prediction import standardized
from trueppo.diagnosis.task.rewards import mean_length, mean_score, success_rate
from trueppo.diagnosis.task.survey import Survey

_MOST_ENTRIES, _MOST_OPTIONS = 4, 5


def describe(lab: Lab, survey: Survey) -> list[str]:
    if not survey.agent:
        return []
    actions = np.concatenate([episode.actions for episode in survey.agent])
    uses = [_use(entry, actions[:, entry.column]) for entry in lab.acted[:_MOST_ENTRIES]]
    more = ", and so on" * (len(lab.acted) > _MOST_ENTRIES)
    return [
        _endings(survey.agent),
        _scores(lab, survey),
        " ".join([_sources(survey.agent), *_slope(lab, survey)]),
        f"In its play, {'; '.join(uses)}{more}.",
    ]


def _endings(episodes: list[Episode]) -> str:
    groups = {
        "terminated": [episode for episode in episodes if episode.terminated],
        "truncated": [episode for episode in episodes if episode.truncated],
        "still going on": [episode for episode in episodes if not episode.has_ended],
    }
    ways = " and ".join(
        f"{len(group) / len(episodes):.0%} were {name} after {mean_length(group):.4g} steps"
        for name, group in groups.items()
        if group
    )
    is_logged = any(episode.is_success is not None for episode in episodes)
    success = f" It succeeded in {success_rate(episodes):.0%}." if is_logged else ""
    return f"Of {len(episodes)} episodes of the agent, {ways}, on average.{success}"


def _scores(lab: Lab, survey: Survey) -> str:
    """Each rival is compared on the starts that it shares with the agent, and in whole episodes."""
    rivals = {"random play": survey.random}
    if survey.fixed and not lab.player.is_masked:
        action, episodes = max(survey.fixed.items(), key=lambda pair: mean_score(pair[1]))
        rivals[f"the best fixed action ({action})"] = episodes
    sentences, own = list[str](), {episode.seed: episode for episode in survey.agent}
    for name, episodes in rivals.items():
        if theirs := [episode for episode in episodes if episode.seed in own and episode.has_ended]:
            ours = mean_score([own[episode.seed] for episode in theirs])
            sentences.append(
                f"From {len(theirs)} of the same starts, {name} scores {mean_score(theirs):.4g} in "
                f"{mean_length(theirs):.4g} steps, and the agent {ours:.4g}."
            )
    return " ".join(sentences) or f"It scores {mean_score(survey.agent):.4g}."


def _sources(episodes: list[Episode]) -> str:
    others = np.concatenate([episode.rewards[:-1] for episode in episodes])
    sources = [f"{np.mean([episode.rewards[-1] for episode in episodes]):.3g} from its last step"]
    for sign, rewards in (("a positive", others[others > 0]), ("a negative", others[others < 0])):
        if len(rewards):
            total, steps = rewards.sum() / len(episodes), len(rewards) / len(episodes)
            sources.append(f"{total:.3g} from {steps:.3g} earlier steps with {sign} reward")
    return f"An episode gets {', and '.join(sources)}."


def _slope(lab: Lab, survey: Survey) -> Iterator[str]:
    """The entry that a step's reward follows most closely, in random play."""
    numbers = [index for index, entry in enumerate(lab.observed) if not entry.is_category]
    episodes = [episode for episode in survey.explored if len(episode) > 1]
    if not numbers or not episodes:
        return
    rewards = standardized(np.concatenate([episode.rewards[:-1] for episode in episodes]))
    before = np.concatenate([episode.obs[:-2, numbers] for episode in episodes])
    then = np.concatenate([episode.obs[1:-1, numbers] for episode in episodes])
    views = {
        ("is low", "is high"): then,
        ("is near 0", "is far from 0"): abs(then),
        ("falls", "rises"): then - before,
        ("moves towards 0", "moves away from 0"): abs(then) - abs(before),
    }
    correlations = np.array([rewards @ standardized(v) / len(rewards) for v in views.values()])
    view, column = np.unravel_index(abs(correlations).argmax(), correlations.shape)
    if abs(correlation := correlations[view, column]) > 0.4:
        words = list(views)[view][int(correlation > 0)]
        name = lab.observed[numbers[column]].name
        yield f"A step pays more where {name} {words} (correlation {abs(correlation):.2f})."


def _use(entry: ActionEntry, values: np.ndarray) -> str:
    if entry.options:
        shares = np.bincount(values.astype(int)) / len(values)
        options = [o for o in np.argsort(-shares)[:_MOST_OPTIONS] if shares[o] >= 0.005]
        listed = ", ".join(f"{entry.shown(option)} in {shares[option]:.0%}" for option in options)
        return f"{entry.name} is {listed} of the steps"
    low, high = map(entry.shown, np.quantile(values, [0.05, 0.95]))
    at_bounds = (abs(values) > 0.98).mean() * entry.is_bounded
    bounds = f", and at a bound in {at_bounds:.0%} of the steps" if at_bounds > 0.1 else ""
    mean = entry.shown(values.mean())
    return f"{entry.name} has the mean {mean}, with 90% from {low} to {high}{bounds}"
