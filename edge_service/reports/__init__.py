"""Draws reports and plots: in the terminal, as one HTML file, and for the dashboard."""
