"""Labels as people have them, for training and for audits."""
