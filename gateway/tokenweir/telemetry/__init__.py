"""What each request used and how long it took: the meter, the metrics and the log."""
