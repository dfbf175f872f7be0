"""Where records and snapshots are kept: a local data folder, or Valkey."""
