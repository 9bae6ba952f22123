"""Other solvers and plain training loops, to compare with."""
