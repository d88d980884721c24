"""Connect the ranks of a distributed trial (a gang) to each other before they launch."""
