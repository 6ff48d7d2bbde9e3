"""The same graphs and commands in LangGraph, as a program that the suite starts."""
