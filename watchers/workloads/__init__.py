"""The kinds of job that wait for quota, and the Kueue Workloads that stand for them."""
