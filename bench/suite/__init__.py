"""What the workloads share: the two runtimes, scratch space and the table of figures."""
