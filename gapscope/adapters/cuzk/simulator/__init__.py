"""Predicting what a change would gain, by replaying a log's partitions through a model of the pipeline."""
