"""How many small convolutional trials a minute one GPU runs, with nasq and in a plain loop."""
