"""One folder for each command that builds on the rooms before it."""
