"""Programs through which a gang's ranks find each other. Rank 0's worker runs one for each attempt.

Each program prints one line of JSON, a list with the environment variables of each rank, and then serves
the ranks. If the program exits, the gang fails.
"""
