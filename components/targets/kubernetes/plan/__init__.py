"""Decides what a stack should have on this cluster, and refuses what cannot work. Changes nothing."""
