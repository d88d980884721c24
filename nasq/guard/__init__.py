"""Run process trees that cannot outlive the process that started them.

A guard is a supervisor process that is the parent of such a tree. Its owner is the process that asked for the
tree, such as a worker. When the owner dies, the guard kills the tree.

The modules `process` and `forkserver_client` run in the owner. The other modules run in the guard, which may
use the training framework's Python interpreter, so they need only Python 3.8 and its standard library.
"""
