"""What runs inside a trial. It needs Python 3.8 and its standard library, and nothing else."""
