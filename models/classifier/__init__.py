"""Adaptive PCA-LPP and an SVM that name a machine's condition."""
