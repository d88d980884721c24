"""Connect the ranks of a gang to each other before they launch."""
