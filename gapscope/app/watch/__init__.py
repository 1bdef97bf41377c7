"""Following logs as they grow.

a reader for each log -> Inbox -> WatchedLog -> Snapshot -> table | lines | metrics
  files, hosts                      recent, totals, saved

Each reader has a thread, and only moves text. One more thread, the Watcher's, takes the logs in turn through
the stages of `diagnose`. Everything that shows a result only reads the latest snapshots.
"""
