"""What every other part builds on. Imports nothing from them."""
