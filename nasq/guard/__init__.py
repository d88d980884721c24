"""Run process trees that cannot outlive the process that started them.

A guard is a supervisor process that is the parent of such a tree. Its owner is the process that asked for the
tree, such as a worker. When the owner dies, the guard kills the tree.

A container is no part of such a tree. A keeper (`container`) stands for it there, and a reaper
(`container_records`) removes it if the keeper is killed.

The modules `process`, `own_processes` and `forkserver_client` run in the owner. A guard may use the training
framework's Python interpreter, so the other modules need only Python 3.8 and its standard library.
"""
