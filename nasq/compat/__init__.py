"""Other services' job files, and the protocols that their trainers speak."""
