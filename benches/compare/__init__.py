"""Times cil and its peers in turns on this machine, and prints each ratio beside its target."""
