"""Times trainup beside other ways of doing the same, in one run. `make bench` runs it all."""
