"""Promises that hold on every target, each with one test body for all of them."""
