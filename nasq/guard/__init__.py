"""Starting and killing process trees that cannot outlive whoever started them.

All but `process` and `forker`, which are the owner's side, also runs under a tool's interpreter. So it
needs Python 3.8 and its standard library, and nothing else.
"""
