"""Work out a rank's programs, start them and wait for them."""
