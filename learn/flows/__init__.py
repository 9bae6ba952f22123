"""Flow maps: operators from any initial condition on the line or plane to its later values."""
