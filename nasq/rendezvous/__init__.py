"""Programs through which a gang's ranks find each other. Rank 0's worker runs one for each attempt.

Each prints one line of JSON, a list of the variables that each rank needs, and then serves.
If it ends, the gang fails.
"""
