"""What runs inside the Python interpreter component, around a script."""
