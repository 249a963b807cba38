"""`wrap`, and the two ways in which it counts: as the model does, or the true prompt."""
