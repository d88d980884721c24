"""Connect the ranks of a gang before they launch."""
