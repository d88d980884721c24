"""Launchers turn a trial into a command and an environment. They start nothing themselves."""
