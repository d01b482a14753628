"""Labels and data sets as people have them, for training and for audits."""
