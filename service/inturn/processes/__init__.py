"""Runner processes: users' code runs in them, apart from the engine that holds the partitions and leases."""
