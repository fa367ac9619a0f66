"""Signal features, shared by training and scoring."""
