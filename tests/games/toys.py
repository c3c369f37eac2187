"""Games that follow a script, so that every reward and ending can be worked out by hand."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

SEEN = spaces.Box(0, 99, (1,))


class Turns(AECEnv):
    """Each line of `script` is a move: who makes it, what everyone gains, and whose game it ends.

    A player joins at its first move, unless it is `present`. All observe the count of moves made.
    """

    def __init__(self, script, players="ab", present="ab"):
        self.script, self.possible_agents, self.present = script, list(players), list(present)

    def observation_space(self, player):
        return SEEN

    def action_space(self, player):
        return spaces.Discrete(2)

    def observe(self, player):
        return np.float32([self.time])

    def join(self, player):
        self.agents.append(player)
        self.rewards[player] = self._cumulative_rewards[player] = 0
        self.terminations[player] = self.truncations[player] = False
        self.infos[player] = {}

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.rewards, self._cumulative_rewards = 0, [], {}, {}
        self.terminations, self.truncations, self.infos = {}, {}, {}
        for player in self.present:
            self.join(player)
        self.select()

    def select(self):
        ended = [p for p in self.agents if self.terminations[p] or self.truncations[p]]
        if ended or self.time < len(self.script):
            self.agent_selection = ended[0] if ended else self.script[self.time][0]
            if self.agent_selection not in self.agents:
                self.join(self.agent_selection)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            assert action is None
            self.agents.remove(mover)
        else:
            _, gains, endings = self.script[self.time]
            self.time, self._cumulative_rewards[mover] = self.time + 1, 0
            self.rewards = {player: gains.get(player, 0) for player in self.agents}
            self._accumulate_rewards()
            for player, how in endings.items():
                (self.terminations if how == "dies" else self.truncations)[player] = True
        self.select()


class Together(ParallelEnv):
    """`a` plays steps 1 to 3 and is cut. `b`, whose spaces differ, joins after 1 and dies at 2.
    `c` plays step 1, and vanishes from `agents` without a word. Step t pays a t, b 10 t, c 100 t.
    """

    possible_agents = ("a", "b", "c")

    def observation_space(self, player):
        return spaces.Dict(time=SEEN, side=spaces.Discrete(2)) if player == "b" else SEEN

    def action_space(self, player):
        return spaces.Box(-1, 1, (2,)) if player == "b" else spaces.Discrete(3)

    def look(self, players):
        now = np.float32([self.time])
        obs = {p: {"time": now, "side": 1} if p == "b" else now for p in players}
        return obs, {p: {} if p == "b" else {"action_mask": [0, 0, 1], "fuel": 7} for p in players}

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a", "c"]
        return self.look(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(a.shape == (2,) if p == "b" else a == 2 for p, a in actions.items())
        self.time += 1
        rewards = {p: self.time * {"a": 1, "b": 10, "c": 100}[p] for p in actions}
        self.agents = {1: ["a", "b"], 2: ["a"], 3: []}[self.time]
        obs, infos = self.look({*actions, *self.agents} - {"c"})
        return obs, rewards, {"b": self.time == 2}, {"a": self.time == 3}, infos


class Solo(ParallelEnv):
    """A Gymnasium environment as a game of one."""

    possible_agents = ("me",)

    def __init__(self, env):
        self.inner = env

    def observation_space(self, player):
        return self.inner.observation_space

    def action_space(self, player):
        return self.inner.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["me"]
        return tuple({"me": value} for value in self.inner.reset(seed=seed))

    def step(self, actions):
        results = self.inner.step(actions["me"])
        self.agents = [] if results[2] or results[3] else ["me"]
        return tuple({"me": value} for value in results)


class Pennies(ParallelEnv):
    """One round. `even` wins if the two coins match. The only safe play is to toss them."""

    possible_agents = ("even", "odd")

    def observation_space(self, player):
        return spaces.Discrete(2)

    def action_space(self, player):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {"even": 0, "odd": 1}, {}

    def step(self, actions):
        self.agents, gain = [], 1.0 if actions["even"] == actions["odd"] else -1.0
        return {}, {"even": gain, "odd": -gain}, {"even": True, "odd": True}, {}, {}


def heads(observation):
    return 0
