"""Makes plans: from a training program to one for each rank."""
