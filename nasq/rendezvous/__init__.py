"""Programs through which the ranks of a distributed trial find each other.

Each time such a trial runs, the worker of rank 0 starts one of these programs. The program prints one line of
JSON, a list with the environment variables of each rank, and then serves the ranks. If the program exits, the
trial's run fails.
"""
