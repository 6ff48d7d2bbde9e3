"""Runs an unchanged LangGraph `StateGraph`, with each of its nodes as one task.

`plan` reads the compiled graph, `description` tells the host its shape, and `task` runs one node. LangGraph's own loop
runs only for a graph that a node invokes.
"""
