"""OpenSpiel's poker as a turn-based PettingZoo game, and an agent's exact NashConv in it."""

import numpy as np
import pyspiel
from gymnasium import spaces
from open_spiel.python import policy
from open_spiel.python.algorithms import exploitability
from pettingzoo import AECEnv


class Poker(AECEnv):
    """A player observes its information state: its own cards, and all that is public."""

    def __init__(self, name="kuhn_poker"):
        self.game, self.possible_agents = pyspiel.load_game(name), ["player_0", "player_1"]
        self.seen = spaces.MultiBinary(self.game.information_state_tensor_size())

    def observation_space(self, player):
        return self.seen

    def action_space(self, player):
        return spaces.Discrete(self.game.num_distinct_actions())

    def observe(self, player):
        return np.array(self.position.information_state_tensor(int(player[-1])), np.int8)

    def reset(self, seed=None, options=None):
        self.random, self.position = np.random.default_rng(seed), self.game.new_initial_state()
        self.agents = list(self.possible_agents)
        self.deal()

    def step(self, action):
        if self.position.is_terminal():
            return self._was_dead_step(action)
        self.position.apply_action(int(action))
        self.deal()

    def deal(self):
        position = self.position
        while position.is_chance_node():  # every card that is left is as likely as any other
            cards = position.legal_actions()
            position.apply_action(cards[self.random.integers(len(cards))])
        self.rewards = dict(zip(self.agents, position.returns(), strict=True))
        self._cumulative_rewards = dict(self.rewards)
        self.terminations = dict.fromkeys(self.agents, position.is_terminal())
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {player: {} for player in self.agents}
        if not position.is_terminal():
            self.agent_selection = self.agents[position.current_player()]
            self.infos[self.agent_selection] = {"action_mask": position.legal_actions_mask()}


def nash_conv(agents, name: str) -> float:
    game = pyspiel.load_game(name)
    table = policy.TabularPolicy(game)
    for seat, player in enumerate(agents.players):
        rows = [row for row, state in enumerate(table.states) if state.current_player() == seat]
        obs = np.array([table.states[row].information_state_tensor(seat) for row in rows])
        logits = agents[player].outputs(obs, mask=table.legal_actions_mask[rows]).logits
        table.action_probability_array[rows] = logits.detach().double().softmax(1).numpy()
    return float(exploitability.nash_conv(game, table))
