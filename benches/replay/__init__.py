"""cil's replay service beside Reverb."""
