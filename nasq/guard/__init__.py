"""Run process trees that cannot outlive the process that started them.

A guard is the process that supervises such a tree, and its owner is the process that asked for the tree.
`process` and `forkserver_client` run in the owner. The other modules run in the guard, which may use a
tool's interpreter, so they need only Python 3.8 and its standard library.
"""
