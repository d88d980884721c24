"""The code that runs inside a trial. It needs only Python 3.8 and its standard library."""
