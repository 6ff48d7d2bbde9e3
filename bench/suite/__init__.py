"""What the workloads share: the clients of both sides, scratch space, and the table and chart of figures."""
