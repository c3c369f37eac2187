"""Play Connect Four against an agent, in a terminal. It needs the `multi` and `video` extras.

    python examples/connect_four.py [RUN]

Where the run folder does not exist yet, the agent is first trained there, for a quarter of an hour.
"""

import sys
from pathlib import Path

import trueppo

GAME = "pettingzoo.classic.connect_four.connect_four:raw_env"


def draw(observation):
    """A player's own pieces are in its first plane, and the other's in its second."""
    for row in observation["observation"]:
        print(" ".join("X" if ours else "O" if theirs else "." for ours, theirs in row))
    print("1 2 3 4 5 6 7")


def ask(observation):
    draw(observation)
    columns = [str(column + 1) for column in observation["action_mask"].nonzero()[0]]
    while (answer := input("You are X. Column? ").strip()) not in columns:
        print(f"Choose one of {', '.join(columns)}.")
    return int(answer) - 1


def play(agents, person="player_0"):
    game = agents[person].make_env()
    game.reset()
    for player in game.agent_iter():
        observation, reward, terminated, truncated, _ = game.last()
        if terminated or truncated:
            if player == person:
                draw(observation)
                print({1: "You win.", 0: "A draw.", -1: "The agent wins."}[reward])
            game.step(None)
        elif player == person:
            game.step(ask(observation))
        else:
            game.step(agents[player].act(observation, deterministic=True))


if __name__ == "__main__":
    run = Path(sys.argv[1] if sys.argv[1:] else "runs/connect-four")
    if not run.exists():
        print(f"Training an agent in {run} first.")
        options = {"steps": 3_600_000, "normalize_obs": False, "hidden_sizes": [256, 128]}
        trueppo.train(GAME, seed=1, out=run, averaged_share=0, **options)
    play(trueppo.load(run))
