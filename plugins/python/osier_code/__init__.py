"""`std:python`, which runs a program that nobody has vetted.

The program shares this instance and can replace anything in it. So nothing here is a rule: the host grants, bounds
and shapes all that leaves the instance.
"""
