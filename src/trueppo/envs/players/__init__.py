"""Games of several players, as PettingZoo describes them. PettingZoo itself is never imported."""
