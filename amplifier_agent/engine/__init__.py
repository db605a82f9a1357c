"""The loop, and the one function that assembles a turn: `engine.turn.run_turn`."""
