"""Load reconstruction and weighing for a belt scale."""
