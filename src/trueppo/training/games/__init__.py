"""Training the players of a game: who plays where, collecting, the pool, and matches."""
