"""Changes that installed packages need in order to work in a node.

Each module is named for a package. It is bundled only with that package, and imported just before it.
"""
